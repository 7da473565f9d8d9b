//! Doing the shim's own work on a thread of the job's, without the job being able to tell.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::io::{Error, ErrorKind};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use crate::stderr;

/// Puts `errno` back when it is dropped.
pub struct Errno(*mut c_int, c_int);

per_thread! {
    /// Spares each hook a call into the C library.
    static ERRNO: *mut c_int = ptr::null_mut();
}

impl Errno {
    #[inline]
    pub fn keep() -> Errno {
        // SAFETY: glibc gives the address of this thread's `errno`, which never moves.
        unsafe {
            if ERRNO.get().is_null() {
                ERRNO.set(libc::__errno_location());
            }
            Errno(ERRNO.get(), *ERRNO.get())
        }
    }
}

impl Drop for Errno {
    fn drop(&mut self) {
        // SAFETY: the raw pointer keeps this on the thread whose `errno` it is.
        unsafe { *self.0 = self.1 };
    }
}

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

/// Returns whether it came true in time. A signal handler may call it, and no thread is cancelled in it.
pub fn wait_until(longest: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    if is_done() {
        return true;
    }
    let began = Instant::now();
    while began.elapsed() < longest {
        let nap =
            libc::timespec { tv_sec: 0, tv_nsec: (began.elapsed().as_nanos() / 4).clamp(20_000, 2_000_000) as i64 };
        // SAFETY: the pointer is to a local, and the other may be null.
        unsafe { libc::syscall(libc::SYS_nanosleep, &nap, 0usize) };
        if is_done() {
            return true;
        }
    }
    false
}

/// For a lock whose holder may be waiting for this thread.
pub fn try_lock_for<T>(mutex: &Mutex<T>, longest: Duration) -> Option<MutexGuard<'_, T>> {
    let mut guard = None;
    wait_until(longest, || match mutex.try_lock() {
        Ok(held) => guard.replace(held).is_none(),
        Err(error) => matches!(error, TryLockError::Poisoned(_)),
    });
    guard
}

/// The thread starts with every signal blocked, so it takes none that is meant for the job's threads.
pub fn spawn(
    body: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
    stack_bytes: usize,
) -> Option<libc::pthread_t> {
    // SAFETY: all zeros is valid for these structures, and every pointer but the body's own is to a local.
    unsafe {
        let (mut all, mut mask, mut thread, mut attributes) = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_bytes);
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut mask);
        let status = libc::pthread_create(&mut thread, &attributes, body, argument);
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
        libc::pthread_attr_destroy(&mut attributes);
        (status == 0).then_some(thread)
    }
}

/// As `ps` and a debugger show it.
pub fn name_this_thread(name: &CStr) {
    // SAFETY: it is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

pub fn on_exit(handler: extern "C" fn(c_int, usize)) {
    // SAFETY: as glibc's <stdlib.h> declares it.
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    // SAFETY: the handler is a function of this library, which is never unloaded.
    unsafe { on_exit(handler, 0) };
}

thread_local! {
    static RELAY: Cell<Option<fn(&str)>> = const { Cell::new(None) };
}

/// For a thread that does not have the job's stderr.
pub fn relay_through(relay: fn(&str)) {
    RELAY.set(Some(relay));
}

/// Writes to stderr with no lock and no allocation, so a forked child may call it.
pub fn say(text: &str) {
    if let Some(relay) = RELAY.get() {
        return relay(text);
    } else if text.is_empty() || !stderr::is_the_jobs() {
        return;
    }
    let _safe = SafeIo::begin();
    let mut rest = text.as_bytes();
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    while !rest.is_empty() {
        // SAFETY: the pointer and the length are a slice's.
        match usize::try_from(unsafe { libc::write(stderr.fd, rest.as_ptr().cast(), rest.len()) }) {
            Ok(written @ 1..) => rest = &rest[written..],
            Ok(_) => return,
            Err(_) => match Error::last_os_error().kind() {
                ErrorKind::Interrupted => {}
                // SAFETY: one valid entry.
                ErrorKind::WouldBlock if unsafe { libc::poll(&mut stderr, 1, 1000) } > 0 => {}
                _ => return,
            },
        }
    }
}
