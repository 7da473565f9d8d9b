//! Whether descriptor 2 is still the job's stderr. A job that has closed it gets that number for its next file, and a report
//! must not be written into that.

use std::ffi::{c_char, c_int};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::arch::Entry;
use crate::loader::Next;
use crate::unnoticed::Errno;

const NOT_YET_KNOWN: u64 = 0;
const CLOSED: u64 = 1;

/// Of the file that the process was started with, or has put there on purpose.
static IDENTITY: AtomicU64 = AtomicU64::new(NOT_YET_KNOWN);
/// A child of `vfork` redirects its own stderr in its parent's memory.
static PROCESS: AtomicU32 = AtomicU32::new(0);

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
    IDENTITY.store(identity(libc::STDERR_FILENO), Relaxed);
}

pub fn in_child() {
    PROCESS.store(std::process::id(), Relaxed);
}

pub fn is_the_jobs() -> bool {
    [NOT_YET_KNOWN, identity(libc::STDERR_FILENO)].contains(&IDENTITY.load(Relaxed))
}

fn redirected_to(file: c_int) {
    if PROCESS.load(Relaxed) == std::process::id() {
        Some(identity(file))
            .filter(|&identity| identity != CLOSED)
            .inspect(|&identity| IDENTITY.store(identity, Relaxed));
    }
}

extern "C" fn before_dup(next: &'static Next, entry: &Entry) -> usize {
    if entry.arguments[1] as c_int == libc::STDERR_FILENO {
        redirected_to(entry.arguments[0] as c_int);
    }
    next.address()
}

before!(before_dup: dup2 dup3);

macro_rules! reopening {
    ($($name:ident)*) => {$(
        // SAFETY: taking over the name is the aim, and the signature is glibc's.
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(path: *const c_char, mode: *const c_char, stream: *mut libc::FILE) -> *mut libc::FILE {
            static NEXT: Next = Next::new(crate::hook::c_name(concat!(stringify!($name), "\0")));
            // SAFETY: the job's own call, passed on. What it returns is an open stream, or null.
            unsafe {
                let stream = NEXT.get::<unsafe extern "C-unwind" fn(_, _, _) -> *mut libc::FILE>()(path, mode, stream);
                if !stream.is_null() && libc::fileno(stream) == libc::STDERR_FILENO {
                    redirected_to(libc::STDERR_FILENO);
                }
                stream
            }
        }
    )*};
}

reopening!(freopen freopen64);
