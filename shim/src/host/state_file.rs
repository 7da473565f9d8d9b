//! The state's file. It is removed from `_exit`, which a signal handler may call, so that path allocates nothing and takes
//! no lock.

use std::ffi::{CStr, OsStr};
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, mem, ptr};

use whyoom_core::host::state::{self, State};
use whyoom_core::publish::{Folder, is_made_by_whyoom};

use crate::settings::{SETTINGS, now};
use crate::unnoticed::wait_until;

/// The disk may hang, and the job must end all the same.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static EXISTS: AtomicBool = AtomicBool::new(false);
static HAS_MADE_THE_FOLDER: AtomicBool = AtomicBool::new(false);
static IS_WRITING: AtomicBool = AtomicBool::new(false);
static NO_WRITES_UNTIL: AtomicU64 = AtomicU64::new(0);

/// The path of a process's state, in a buffer of its own.
struct Place([u8; 1024]);

impl Place {
    fn of(pid: u32) -> Option<Place> {
        // SAFETY: all zeros is valid for both structures, which the calls fill in. The name ends with a NUL.
        let (system, namespace) = unsafe {
            let (mut system, mut namespace): (libc::utsname, libc::stat) = mem::zeroed();
            libc::uname(&mut system);
            libc::stat(c"/proc/self/ns/pid".as_ptr(), &mut namespace);
            (system.nodename.map(|byte| byte as u8), namespace.st_ino)
        };
        let mut place = Place([0; 1024]);
        let mut out = Cursor::new(&mut place.0[..1023]);
        out.write_all(SETTINGS.folder.as_os_str().as_bytes()).and_then(|()| out.write_all(b"/")).ok()?;
        state::write_name(&mut out, CStr::from_bytes_until_nul(&system).ok()?.to_bytes(), pid, namespace).ok()?;
        Some(place)
    }

    fn text(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.text().to_bytes()))
    }

    fn about(&self) -> Option<libc::stat> {
        // SAFETY: all zeros is a valid `stat`, which the call fills in.
        unsafe {
            let mut about = mem::zeroed();
            (libc::stat(self.text().as_ptr(), &mut about) == 0).then_some(about)
        }
    }

    /// With the folders that whyoom made, if they are then empty.
    fn remove(mut self) {
        // SAFETY: it is a C string.
        unsafe { libc::unlink(self.text().as_ptr()) };
        let mut is_ours = HAS_MADE_THE_FOLDER.load(SeqCst);
        while let Some(slash) = self.text().to_bytes().iter().rposition(|&byte| byte == b'/') {
            self.0[slash] = 0;
            let is_ours = mem::take(&mut is_ours) || self.about().is_some_and(|about| is_made_by_whyoom(about.st_mode));
            // SAFETY: as above.
            if !is_ours || unsafe { libc::rmdir(self.text().as_ptr()) } != 0 {
                break;
            }
        }
    }
}

/// For the watcher's writes. A process that is ending waits for them, and none follows.
pub fn unless_ending(work: impl FnOnce()) {
    struct Done;
    impl Drop for Done {
        fn drop(&mut self) {
            IS_WRITING.store(false, SeqCst);
        }
    }
    IS_WRITING.store(true, SeqCst);
    let _done = Done;
    if now().0 >= NO_WRITES_UNTIL.load(SeqCst) {
        work();
    }
}

/// A failure is not worth a word in a healthy run. `whyoom run` tells if a killed job has left nothing.
pub fn write(folder: &mut Folder, state: &State) {
    let Some(place) = Place::of(std::process::id()) else { return };
    // A container that has been restarted has the name of the one that was killed.
    if !EXISTS.load(SeqCst) && place.about().is_some() {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        _ = fs::rename(place.path(), place.path().with_extension(format!("{time}.{}", state::EXTENSION)));
    }
    let is_written = state.to_bytes().is_some_and(|bytes| folder.put(place.path(), &bytes).is_ok());
    HAS_MADE_THE_FOLDER.store(folder.was_made_here(), SeqCst);
    if !EXISTS.fetch_or(is_written, SeqCst) && !is_written {
        folder.remove_if_empty();
    }
}

/// Returns whether the file is there.
pub fn touch() -> bool {
    // SAFETY: it is a C string, and null asks for the present time.
    let touch = |place: Place| unsafe { libc::utimensat(libc::AT_FDCWD, place.text().as_ptr(), ptr::null(), libc::AT_SYMLINK_NOFOLLOW) } == 0;
    EXISTS.load(SeqCst) && Place::of(std::process::id()).is_some_and(touch)
}

pub fn identity_of_root() -> Option<(u64, u64)> {
    rustix::fs::stat(c"/").ok().map(|root| (root.st_dev, root.st_ino))
}

pub fn remove_for_good() {
    remove_until(u64::MAX);
}

/// Before a call that ends the process unless it fails.
pub fn remove_for_a_moment() {
    remove_until(now().0 + 500_000_000);
}

fn remove_until(time: u64) {
    NO_WRITES_UNTIL.fetch_max(time, SeqCst);
    wait_until(LONGEST_WAIT, || !IS_WRITING.load(SeqCst));
    if EXISTS.swap(false, SeqCst) {
        Place::of(std::process::id()).into_iter().for_each(Place::remove);
    }
}

/// Not a file that an earlier process with that id has left.
pub fn remove_of_child(pid: u32) {
    let started = SETTINGS.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let is_new = |place: &Place| place.about().is_some_and(|about| about.st_mtime >= started - 1);
    Place::of(pid).filter(is_new).into_iter().for_each(Place::remove);
}

pub fn in_child() {
    EXISTS.store(false, SeqCst);
    IS_WRITING.store(false, SeqCst);
    NO_WRITES_UNTIL.store(0, SeqCst);
}
