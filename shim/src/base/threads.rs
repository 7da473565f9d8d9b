//! Threads: their ids, starting the shim's own, waiting, and the handlers at exit.

use std::ffi::{CStr, c_int, c_void};
use std::time::{Duration, Instant};
use std::{mem, ptr};

pub const SHORTEST_NAP: Duration = Duration::from_micros(20);

/// For less than a second. No thread is cancelled in it.
pub fn nap(time: Duration) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
    // SAFETY: the pointer is to a local, and the other may be null.
    unsafe { libc::syscall(libc::SYS_nanosleep, &time, 0usize) };
}

/// Returns whether it came true in time. A signal handler may call it, and no thread is cancelled in it.
pub fn wait_until(longest: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    if is_done() {
        return true;
    }
    let began = Instant::now();
    while began.elapsed() < longest {
        nap((began.elapsed() / 4).clamp(SHORTEST_NAP, Duration::from_millis(2)));
        if is_done() {
            return true;
        }
    }
    false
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

/// For the main thread. `exit` runs a thread's destructors before any handler, such as the one that shuts the driver down.
pub fn before_exit_handlers(destructor: extern "C" fn(usize), argument: usize) {
    // SAFETY: as glibc defines it.
    unsafe extern "C" {
        fn __cxa_thread_atexit_impl(destructor: extern "C" fn(usize), argument: usize, in_module: usize) -> c_int;
    }
    // SAFETY: the destructor is a function of this library, which is never unloaded.
    unsafe { __cxa_thread_atexit_impl(destructor, argument, destructor as usize) };
}

per_thread! {
    static THREAD_ID: u32 = 0;
}

/// In a forked child.
pub fn forget_thread_id() {
    THREAD_ID.set(0);
}

#[inline]
pub fn thread_id() -> u32 {
    if THREAD_ID.get() == 0 {
        // SAFETY: `gettid` takes nothing and cannot fail.
        THREAD_ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    THREAD_ID.get()
}
