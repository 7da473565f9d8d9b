//! Finds the files of reports: those in a folder, and those that the private folder has for it.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use whyoom_report::Trigger;
use whyoom_report::read::{self, HEAD_BYTES, ONLY_TEXT, STANDARD_INPUT, has_keys};

use super::load::{LoadError, has_extension, is_a_state};
use super::private::{PrivateFolder, refuge};
use super::state::{self, Home};

#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    errors: Vec<LoadError>,
    /// Other users' files, which are worth a word only where there is nothing else.
    others: Vec<LoadError>,
}

/// The files to read for a path that the user has given, and what is wrong with any others.
pub fn find(path: &Path) -> (Vec<PathBuf>, Vec<LoadError>) {
    let mut search = Search::default();
    match path.metadata() {
        _ if path == Path::new(STANDARD_INPUT) => search.files.push(path.into()),
        Ok(about) if about.is_dir() => {
            search.under(path);
            search.in_private_for(path);
        }
        // The path that the summary prints is the log's.
        Ok(_) => search.files.push(json_of(path).unwrap_or(path.into())),
        Err(error) => {
            search.in_private_for(path);
            search.errors.extend(search.files.is_empty().then(|| LoadError::new(path, error)));
        }
    }
    search.errors.extend(search.others.into_iter().filter(|_| search.files.is_empty()));
    search.files.sort();
    search.files.dedup();
    (search.files, search.errors)
}

fn unpacked(path: &Path) -> PathBuf {
    if has_extension(path, "gz") { path.with_extension("") } else { path.into() }
}

fn json_of(log: &Path) -> Option<PathBuf> {
    let log = Some(unpacked(log)).filter(|log| has_extension(log, "log"))?;
    ["json", "json.gz"].into_iter().map(|extension| log.with_extension(extension)).find(|json| json.exists())
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    read::open(path)?.0.take(HEAD_BYTES as u64).read_to_end(&mut head).map(|_| head)
}

/// `node7-5121-003-oom.json`, or `node7-5121-effffffc.state`. Such a file is read whatever is in it, so that damage is told.
fn has_our_name(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let [last, number, _] = stem.rsplitn(3, '-').collect::<Vec<_>>()[..] else { return false };
    let is_namespace = || last.len() == 8 && u32::from_str_radix(last, 16).is_ok();
    let is_trigger = || Trigger::WRITTEN.iter().any(|trigger| trigger.name() == last);
    number.parse::<u32>().is_ok() && if has_extension(path, state::EXTENSION) { is_namespace() } else { is_trigger() }
}

/// A tool may have sorted the keys.
fn has_our_keys(head: &[u8]) -> bool {
    has_keys(head, ["schema", "trigger"]) || has_keys(head, ["devices", "live_chunk_bytes"]) || is_a_state(head)
}

/// Each user's reports are private, and several may share a folder.
fn is_another_users(path: &Path, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
        && path.metadata().is_ok_and(|about| about.uid() != rustix::process::geteuid().as_raw())
}

impl Search {
    fn under(&mut self, folder: &Path) {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            Err(error) => return self.errors.push(LoadError::new(folder, error)),
        };
        // macOS puts a file's attributes beside it, under its name with this in front.
        for entry in entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"._")) {
            let (path, plain) = (entry.path(), unpacked(&entry.path()));
            let is_data = has_extension(&plain, "json") || has_extension(&plain, state::EXTENSION);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.under(&path);
            } else if has_extension(&plain, "log") && has_our_name(&plain) && json_of(&path).is_none() && path.exists()
            {
                self.errors.push(LoadError::new(&path, ONLY_TEXT));
            } else if is_data && path.is_file() && (path == plain || !plain.exists()) {
                match head(&path) {
                    Err(error) if is_another_users(&path, &error) => {
                        self.others.extend(has_our_name(&plain).then(|| LoadError::new(&path, error)))
                    }
                    head if has_our_name(&plain) || head.as_deref().is_ok_and(has_our_keys) => self.files.push(path),
                    _ => {}
                }
            }
        }
    }

    fn in_private_for(&mut self, path: &Path) {
        let Ok(path) = path::absolute(path) else { return };
        let beside =
            path.parent().zip(path.file_name()).and_then(|(above, name)| Some(above.canonicalize().ok()?.join(name)));
        let mut spellings: Vec<PathBuf> =
            [path.canonicalize().ok(), beside, Some(path)].into_iter().flatten().collect();
        spellings.dedup();
        let is_meant = |state: &PathBuf| {
            let home = has_extension(state, state::EXTENSION).then(|| Home::read(&head(state).ok()?)).flatten();
            home.is_some_and(|home| spellings.iter().any(|folder| home.is_in(folder)))
        };
        for private in PrivateFolder::of_user().folders() {
            self.files
                .extend(fs::read_dir(&private).into_iter().flatten().flatten().map(|it| it.path()).filter(is_meant));
            let refuges = spellings.iter().map(|folder| refuge(&private, folder)).filter(|refuge| refuge.is_dir());
            refuges.for_each(|refuge| self.under(&refuge));
        }
    }
}
