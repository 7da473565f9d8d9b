//! The guard round all of the shim's own code. Whatever goes wrong inside it ends the watching, and not the job.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::errno::Errno;
use super::say::say;

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

per_thread! {
    /// The shim's own code is running, so any hook that is reached was reached by it.
    static IS_BUSY: bool = false;
}

/// Runs the shim's own code so that `errno` stays, hooks are not re-entered, and a panic only ends the watching.
#[inline]
pub fn protect<T>(work: impl FnOnce() -> T) -> Option<T> {
    if IS_STOPPED.load(Relaxed) || IS_BUSY.replace(true) {
        return None;
    }
    let _errno = Errno::keep();
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_BUSY.set(false);
    result.map_err(|_| IS_STOPPED.store(true, Relaxed)).ok()
}

/// This is the hook of the library's own copy of std. A job written in Rust keeps its own.
pub fn set_panic_hook() {
    panic::set_hook(Box::new(|panic| {
        let what = panic.to_string().replace('\n', " ");
        stop(&format!("whyoom: internal error, so this process is no longer watched; the job runs on ({what})\n"));
    }));
}

/// The hooks only forward from now on.
pub fn stop(words: &str) {
    if !IS_STOPPED.swap(true, Relaxed) {
        say(words);
    }
}

pub fn is_stopped() -> bool {
    IS_STOPPED.load(Relaxed)
}

/// A signal handler may jump out of the shim's own code, whose locks are then never released.
pub fn leave_by_a_jump() {
    if IS_BUSY.get() {
        stop("whyoom: a signal handler jumped out of a hook, so this process is no longer watched; the job runs on\n");
    }
}
