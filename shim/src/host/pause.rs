//! Python 3.12 and later warn when a process with a second thread forks, and count the threads just after the fork. So where
//! the watcher's are the only others, they end before it, and start again once `os.fork()` has returned.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use whyoom_core::host::procfs::Stat;

use super::watcher::THREADS;
use super::{SAMPLER, Sampler};
use crate::unnoticed::{SafeIo, wait_until};
use crate::{loader, watch};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The count of Python frames at the fork. 0 while there is no pause.
static DEPTH: AtomicUsize = AtomicUsize::new(0);

pub fn is_on() -> bool {
    DEPTH.load(SeqCst) != 0
}

pub fn before_fork(sampler: &Sampler) {
    let warns = sampler.watcher.is_running() && sampler.stacks.interpreter().is_some_and(|it| it.layout.minor >= 12);
    let (depth, _safe) = (if warns { sampler.stacks.python_depth() } else { 0 }, SafeIo::begin());
    let has_at_most = |most| move || Stat::own().is_some_and(|stat| stat.threads <= most);
    // OpenBLAS has just ended its own threads, which the kernel may still be counting.
    if depth > 0 && wait_until(Duration::from_micros(300), has_at_most(THREADS + 1)) && sampler.watcher.stop() {
        DEPTH.store(depth, SeqCst);
        wait_until(LONGEST_WAIT, has_at_most(1));
    }
}

pub fn in_parent() {
    if is_on() {
        watch::protect(|| resume_later() || resume());
    }
}

fn resume_later() -> bool {
    type Add = extern "C" fn(extern "C" fn(usize) -> c_int, usize) -> c_int;
    let add = loader::each_module(|module| module.symbol(c"Py_AddPendingCall"));
    // SAFETY: this is its signature, and it needs no GIL.
    add.is_some_and(|add| unsafe { transmute::<usize, Add>(add) }(between_instructions, 0) == 0)
}

/// The job's own handlers of a fork run before the threads are counted, in deeper frames.
extern "C" fn between_instructions(_: usize) -> c_int {
    let is_in_a_handler = || SAMPLER.get().is_some_and(|sampler| sampler.stacks.python_depth() > DEPTH.load(SeqCst));
    watch::protect(|| is_on() && ((is_in_a_handler() && resume_later()) || resume()));
    0
}

fn resume() -> bool {
    DEPTH.store(0, SeqCst);
    SAMPLER.get().inspect(|sampler| sampler.watcher.start(sampler)).is_some()
}

pub fn in_child() {
    DEPTH.store(0, SeqCst);
}
