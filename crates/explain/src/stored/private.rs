//! The user's private folder, which has the states, and the reports that their own folder would not take.
//!
//! It lies outside the job's tree, so that a job which lists, packs or removes its folder finds nothing of whyoom's there.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::geteuid;

use super::disk::{remove_made_folders, write_whole};
use crate::probes::procfs::names;

pub const DAYS_KEPT: u64 = 14;
/// A thousand ranks may start at once with one home, so each looks at only a few files.
const MOST_CLEARED: usize = 64;
/// How `whyoom run` names its own choice to a job that changes `HOME`.
const VARIABLE: &str = "_WHYOOM_PRIVATE";
const REPORTS: &str = "reports";
/// With the sticky bit, as in `Folder`.
const MODE: u32 = 0o1700;

/// The places where it may be, the best first.
#[derive(Clone, Default)]
pub struct PrivateFolder(Vec<Candidate>);

#[derive(Clone)]
pub struct Candidate {
    path: PathBuf,
    /// It is in a folder for all users, and its name goes on with the user's number, which `setuid` may change.
    is_shared: bool,
}

impl Candidate {
    /// It allocates nothing.
    pub fn write_path(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(self.path.as_os_str().as_bytes())?;
        if self.is_shared { write!(out, "-{}", geteuid().as_raw()) } else { Ok(()) }
    }

    fn path(&self) -> PathBuf {
        let mut bytes = Vec::new();
        _ = self.write_path(&mut bytes);
        std::ffi::OsStr::from_bytes(&bytes).into()
    }

    /// Under `sudo`, `HOME` may be another user's, in which nothing must be made.
    fn may_be_made(&self) -> bool {
        let nearest = self.path.ancestors().skip(1).find_map(|above| Some((above, above.metadata().ok()?)));
        nearest.is_some_and(|(above, about)| match self.is_shared {
            true => Some(above) == self.path.parent(),
            false => about.uid() == geteuid().as_raw() && above.parent().is_some(),
        })
    }

    fn make(&self) -> Option<PathBuf> {
        let path = self.path();
        if !is_own(&path) && self.may_be_made() {
            _ = DirBuilder::new().recursive(true).mode(MODE).create(&path);
        }
        is_own(&path).then_some(path)
    }
}

/// Anyone can make a folder or a link of that name in `/tmp`.
fn is_own(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|about| about.is_dir() && about.uid() == geteuid().as_raw())
}

impl PrivateFolder {
    pub fn of_user() -> PrivateFolder {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let own = [
            variable(VARIABLE),
            variable("XDG_STATE_HOME").map(|state| state.join("whyoom")),
            variable("HOME").map(|home| home.join(".local/state/whyoom")),
        ];
        let own = own.into_iter().flatten().map(|path| Candidate { path, is_shared: false });
        let shared = ["/var/tmp/whyoom", "/tmp/whyoom"].map(|path| Candidate { path: path.into(), is_shared: true });
        PrivateFolder(own.chain(shared).collect())
    }

    /// Puts last the places that are inside the folder in which `reports` is, as for a job that runs in the home itself.
    pub fn away_from(&self, reports: &Path) -> PrivateFolder {
        let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
        let (job, mut places) = (reports.parent().and_then(identity), self.0.clone());
        places.sort_by_cached_key(|place| job.is_some() && place.path.ancestors().any(|above| identity(above) == job));
        PrivateFolder(places)
    }

    /// The variable for the command of `whyoom run`.
    pub fn for_the_job(&self, reports: &Path) -> Option<(&'static str, PathBuf)> {
        let first = self.away_from(reports).0.into_iter().find(Candidate::may_be_made)?;
        (!first.is_shared).then_some((VARIABLE, first.path))
    }

    pub fn places(&self) -> &[Candidate] {
        &self.0
    }

    /// The private folders that exist.
    pub fn folders(&self) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = self.0.iter().map(Candidate::path).filter(|path| is_own(path)).collect();
        folders.sort();
        folders.dedup();
        folders
    }

    /// Gives each place to `write` until that works. Another process may remove the folder at any time, with its last file.
    pub fn in_the_first<T>(&self, mut write: impl FnMut(&Path) -> io::Result<T>) -> Option<T> {
        let attempt = |place: &Candidate| {
            let folder = place.make()?;
            write(&folder).inspect_err(|_| remove_made_folders(&folder)).ok()
        };
        self.0.iter().flat_map(|place| [place; 3]).find_map(attempt)
    }

    /// Returns the file's path.
    pub fn put(&self, name: &Path, bytes: &[u8]) -> Option<PathBuf> {
        self.in_the_first(|folder| {
            let path = folder.join(name);
            write_whole(&path, |file| file.write_all(bytes)).map(|()| path)
        })
    }

    pub fn clear_stale(&self) {
        let mut left = MOST_CLEARED;
        self.folders().iter().for_each(|folder| clear(folder, &mut left));
    }
}

/// Where a private folder has the reports that were meant for this one, or for any under it.
pub fn refuge(private: &Path, reports: &Path) -> PathBuf {
    let names = reports.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
    private.join(REPORTS).join(PathBuf::from_iter(names))
}

/// Each process begins at another place in the list.
fn clear(folder: &Path, left: &mut usize) {
    let names = names(folder);
    for name in names.iter().cycle().skip(std::process::id() as usize % names.len().max(1)).take(names.len()) {
        let path = folder.join(name);
        let Some(about) = (*left > 0).then(|| path.symlink_metadata().ok()).flatten() else { continue };
        let age = about.modified().ok().and_then(|time| time.elapsed().ok());
        if about.is_dir() {
            clear(&path, left);
        } else {
            *left -= 1;
            if age > Some(Duration::from_secs(DAYS_KEPT * 24 * 3600)) && fs::remove_file(&path).is_ok() {
                remove_made_folders(folder);
            }
        }
    }
}
