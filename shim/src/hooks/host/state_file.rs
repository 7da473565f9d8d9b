//! The state's file. It is removed from `_exit` and from a crash's handler, so that path allocates nothing and takes no lock.

use std::ffi::{CStr, OsStr};
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, ptr};

use whyoom_explain::stored::state::{self, EXTENSION, GROWING, STOPPED, State};
use whyoom_explain::stored::{Folder, PrivateFolder, is_made_by_whyoom};

use crate::base::settings::{SETTINGS, now};
use crate::base::threads::wait_until;

/// The disk may hang, and the job must end all the same.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// What is known of this process's own state file.
struct File {
    exists: AtomicBool,
    /// whyoom marks its folders with the sticky bit, which some file systems do not keep.
    has_made_the_folder: AtomicBool,
    is_writing: AtomicBool,
    no_writes_until: AtomicU64,
}

static FILE: File = File {
    exists: AtomicBool::new(false),
    has_made_the_folder: AtomicBool::new(false),
    is_writing: AtomicBool::new(false),
    no_writes_until: AtomicU64::new(0),
};

/// A path, in a buffer of its own.
#[derive(Clone)]
struct StatePath([u8; 1024]);

/// Each path that a process's state may have.
fn places(pid: u32, extension: &str) -> impl Iterator<Item = StatePath> {
    let namespace = rustix::fs::stat(c"/proc/self/ns/pid").map_or(0, |about| about.st_ino);
    let (system, private) = (rustix::system::uname(), SETTINGS.private.places());
    (0..if SETTINGS.config.is_dir_chosen { 1 } else { private.len() }).filter_map(move |index| {
        let mut place = StatePath([0; 1024]);
        let mut out = Cursor::new(&mut place.0[..1023]);
        match SETTINGS.config.is_dir_chosen {
            true => out.write_all(SETTINGS.folder.as_os_str().as_bytes()).ok()?,
            false => private[index].write_path(&mut out).ok()?,
        }
        out.write_all(b"/")
            .and_then(|()| state::write_name(&mut out, system.nodename().to_bytes(), pid, namespace))
            .ok()?;
        write!(out, ".{extension}").ok().map(|()| place)
    })
}

impl StatePath {
    fn text(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.text().to_bytes()))
    }

    fn about(&self) -> Option<rustix::fs::Stat> {
        rustix::fs::lstat(self.text()).ok()
    }

    /// Whether this process's run wrote it. An earlier process with that id may have left a file.
    fn is_new(&self) -> bool {
        let started = SETTINGS.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        self.about().is_some_and(|about| about.st_mtime >= started - 1)
    }

    fn is_of_a_growing_process(&self) -> bool {
        let mut start = [0u8; GROWING.len()];
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NOFOLLOW | libc::O_NONBLOCK;
        // SAFETY: it is a C string, and the buffer is a local. The C library's own calls could cancel the thread.
        unsafe {
            let file = libc::syscall(libc::SYS_openat, libc::AT_FDCWD, self.text().as_ptr(), flags);
            libc::syscall(libc::SYS_read, file, start.as_mut_ptr(), start.len());
            libc::syscall(libc::SYS_close, file);
        }
        start == GROWING
    }

    /// Removes the file, and the folders that whyoom made if they are then empty.
    fn remove(mut self) {
        let (mut is_gone, mut is_ours) =
            (rustix::fs::unlink(self.text()).is_ok(), FILE.has_made_the_folder.load(SeqCst));
        while let Some(slash) = self.text().to_bytes().iter().rposition(|&byte| byte == b'/').filter(|_| is_gone) {
            self.0[slash] = 0;
            let is_ours = std::mem::take(&mut is_ours) || self.about().is_some_and(|it| is_made_by_whyoom(it.st_mode));
            is_gone = is_ours && rustix::fs::rmdir(self.text()).is_ok();
        }
    }
}

/// For the watcher's writes. A process that is ending waits for them, and none follows.
pub fn unless_ending(work: impl FnOnce()) {
    struct Done;
    impl Drop for Done {
        fn drop(&mut self) {
            FILE.is_writing.store(false, SeqCst);
        }
    }
    FILE.is_writing.store(true, SeqCst);
    let _done = Done;
    if now().0 >= FILE.no_writes_until.load(SeqCst) {
        work();
    }
}

/// Where the watcher puts the state.
pub enum Keeper {
    Chosen(Folder),
    Private(PrivateFolder),
}

impl Keeper {
    pub fn new() -> Keeper {
        if SETTINGS.config.is_dir_chosen {
            return Keeper::Chosen(Folder::new(&SETTINGS.start_folder, &SETTINGS.config.dir));
        }
        SETTINGS.private.clear_stale();
        Keeper::Private(SETTINGS.private.away_from(&SETTINGS.folder))
    }

    /// A failure is not worth a word in a healthy run. `whyoom run` tells if a killed job has left nothing.
    pub fn write(&mut self, state: &State) {
        let own = || places(std::process::id(), EXTENSION);
        let Some((first, bytes)) = own().next().zip(state.to_bytes()) else { return };
        // A container that has been restarted has the name of the one that was killed.
        for place in own().filter(|place| !FILE.exists.load(SeqCst) && place.about().is_some()) {
            let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
            _ = fs::rename(place.path(), place.path().with_extension(format!("{time}.{EXTENSION}")));
        }
        let is_written = match self {
            Keeper::Private(private) => {
                let path = first.path().file_name().and_then(|name| private.put(name.as_ref(), &bytes));
                // A disk that has filled up may still have an older one.
                path.map(|path| own().filter(|place| place.path() != path).for_each(StatePath::remove)).is_some()
            }
            Keeper::Chosen(folder) => {
                let written = folder.put(first.path(), &bytes).inspect_err(|_| folder.remove_if_empty());
                FILE.has_made_the_folder.store(folder.was_made_here(), SeqCst);
                written.is_ok()
            }
        };
        FILE.exists.fetch_or(is_written, SeqCst);
    }
}

/// Returns whether the file is there.
pub fn touch() -> bool {
    // SAFETY: it is a C string, and null asks for the present time.
    let touch = |place: StatePath| unsafe { libc::utimensat(libc::AT_FDCWD, place.text().as_ptr(), ptr::null(), libc::AT_SYMLINK_NOFOLLOW) } == 0;
    FILE.exists.load(SeqCst) && places(std::process::id(), EXTENSION).any(touch)
}

pub fn identity_of_root() -> Option<(u64, u64)> {
    rustix::fs::stat(c"/").ok().map(|root| (root.st_dev, root.st_ino))
}

pub fn remove_for_good() {
    remove_until(u64::MAX);
}

/// Removes the state before a call that ends the process unless it fails.
pub fn remove_for_a_moment() {
    remove_until(now().0 + 500_000_000);
}

fn remove_until(time: u64) {
    FILE.no_writes_until.fetch_max(time, SeqCst);
    wait_until(LONGEST_WAIT, || !FILE.is_writing.load(SeqCst));
    if FILE.exists.swap(false, SeqCst) {
        places(std::process::id(), EXTENSION).for_each(StatePath::remove);
        // It has outlived a request to stop.
        places(std::process::id(), STOPPED).filter(StatePath::is_new).for_each(StatePath::remove);
    }
}

/// For a process that the job itself has ended. If it was growing, that may have been a watchdog, and the state is evidence.
pub fn remove_unless_growing(pid: u32) {
    places(pid, EXTENSION)
        .filter(|place| place.is_new() && !place.is_of_a_growing_process())
        .for_each(StatePath::remove);
}

/// For one that was told to stop. Pools end healthy workers so too, so no evidence is left where the user would see it.
pub fn put_away(pid: u32) {
    for (place, stopped) in places(pid, EXTENSION).zip(places(pid, STOPPED)).filter(|(place, _)| place.is_new()) {
        match !SETTINGS.config.is_dir_chosen && place.is_of_a_growing_process() {
            true => _ = rustix::fs::rename(place.text(), stopped.text()),
            false => place.remove(),
        }
    }
}

pub fn in_child() {
    FILE.exists.store(false, SeqCst);
    FILE.is_writing.store(false, SeqCst);
    FILE.no_writes_until.store(0, SeqCst);
}
