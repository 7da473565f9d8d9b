//! Whether descriptor 2 is still the job's stderr. A job that has closed it gets that number for its next file, and a report
//! must not be written into that.

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::errno::Errno;

const NOT_YET_KNOWN: u64 = 0;
const CLOSED: u64 = 1;

struct Stderr {
    /// Of the file that the process was started with, or has put there on purpose.
    identity: AtomicU64,
    /// A child of `vfork` redirects its own stderr in its parent's memory.
    process: AtomicU32,
}

static STDERR: Stderr = Stderr { identity: AtomicU64::new(NOT_YET_KNOWN), process: AtomicU32::new(0) };

fn identity(file: c_int) -> u64 {
    let _errno = Errno::keep();
    // SAFETY: all zeros is a valid `stat`, which the call fills in.
    unsafe {
        let mut about: libc::stat = mem::zeroed();
        if libc::fstat(file, &mut about) == 0 {
            (about.st_dev.rotate_left(40) ^ about.st_ino).max(CLOSED + 1)
        } else {
            CLOSED
        }
    }
}

pub fn on_load() {
    in_child();
    STDERR.identity.store(identity(libc::STDERR_FILENO), Relaxed);
}

pub fn in_child() {
    STDERR.process.store(std::process::id(), Relaxed);
}

pub fn is_the_jobs() -> bool {
    [NOT_YET_KNOWN, identity(libc::STDERR_FILENO)].contains(&STDERR.identity.load(Relaxed))
}

pub fn redirected_to(file: c_int) {
    if STDERR.process.load(Relaxed) == std::process::id() {
        Some(identity(file))
            .filter(|&identity| identity != CLOSED)
            .inspect(|&identity| STDERR.identity.store(identity, Relaxed));
    }
}
