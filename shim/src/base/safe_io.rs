//! Doing the shim's own I/O on a thread of the job's, without the job being able to tell.

use std::ffi::c_int;
use std::{mem, ptr};

// SAFETY: as <pthread.h> declares it.
unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}
const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// What a write to a closed pipe raises, and one past `ulimit -f`. Both end the process.
const WRITE_SIGNALS: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// While this lives, I/O can neither raise a signal in the job nor act on a request to cancel the thread.
pub struct SafeIo {
    mask: libc::sigset_t,
    was_pending: libc::sigset_t,
    cancel_state: c_int,
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set.
    let mut set = unsafe { mem::zeroed() };
    // SAFETY: the set is valid, and so are the signals.
    signals.iter().for_each(|&signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

impl SafeIo {
    pub fn begin() -> SafeIo {
        let mut saved = SafeIo { mask: set_of(&[]), was_pending: set_of(&[]), cancel_state: 0 };
        // SAFETY: every pointer is to a valid local.
        unsafe {
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut saved.cancel_state);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(&WRITE_SIGNALS), &mut saved.mask);
            libc::sigpending(&mut saved.was_pending);
        }
        saved
    }
}

impl Drop for SafeIo {
    fn drop(&mut self) {
        // SAFETY: every pointer is valid, or null where that is allowed.
        unsafe {
            for signal in WRITE_SIGNALS.into_iter().filter(|&signal| libc::sigismember(&self.was_pending, signal) == 0)
            {
                libc::sigtimedwait(&set_of(&[signal]), ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
            pthread_setcancelstate(self.cancel_state, ptr::null_mut());
        }
    }
}
