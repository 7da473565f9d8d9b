//! Leaves a forked child with none of the parent's locks.
//!
//! The shim's own locks are all inside a `PerProcess`, which the child abandons. The loader's locks it cannot abandon, so
//! a fork waits until no other thread is in the loader on the shim's account.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use crate::unnoticed::Errno;
use crate::{host, memory, reporting, signal, stderr, watch};

/// A thread in the loader may be waiting for the one that forks, which then must not wait for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static THREADS_IN_LOADER: AtomicUsize = AtomicUsize::new(0);
static THREADS_FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HOLDS: Cell<u32> = const { Cell::new(0) };
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

/// State that is made at its first use, and anew in a forked child.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or from a box that is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Returns the value that is in use, and whether that is this one.
    pub fn start(&self, value: T) -> (&'static T, bool) {
        let value: &'static T = Box::leak(Box::new(value));
        let is_first =
            self.0.compare_exchange(ptr::null_mut(), ptr::from_ref(value).cast_mut(), SeqCst, SeqCst).is_ok();
        (self.get().unwrap_or(value), is_first)
    }

    /// Returns whether there was one.
    pub fn abandon(&self) -> bool {
        !self.0.swap(ptr::null_mut(), SeqCst).is_null()
    }
}

pub struct HoldOff(());

/// Makes other threads' forks wait until the result is dropped.
pub fn hold_off() -> HoldOff {
    if HOLDS.replace(HOLDS.get() + 1) == 0 {
        THREADS_IN_LOADER.fetch_add(1, SeqCst);
        if THREADS_FORKING.load(SeqCst) > 0 && !IS_FORKING.get() {
            THREADS_IN_LOADER.fetch_sub(1, SeqCst);
            wait_until(|| {
                THREADS_IN_LOADER.fetch_add(1, SeqCst);
                let may_enter = THREADS_FORKING.load(SeqCst) == 0;
                THREADS_IN_LOADER.fetch_sub(usize::from(!may_enter), SeqCst);
                may_enter
            })
            .unwrap_or_else(|| _ = THREADS_IN_LOADER.fetch_add(1, SeqCst));
        }
    }
    HoldOff(())
}

impl Drop for HoldOff {
    fn drop(&mut self) {
        if HOLDS.replace(HOLDS.get() - 1) == 1 {
            THREADS_IN_LOADER.fetch_sub(1, SeqCst);
        }
    }
}

/// `None` if the time ran out.
fn wait_until(is_done: impl Fn() -> bool) -> Option<()> {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > LONGEST_WAIT {
            return None;
        }
        std::thread::yield_now();
    }
    Some(())
}

fn own_holds() -> usize {
    usize::from(HOLDS.get() > 0)
}

extern "C" fn before() {
    let _errno = Errno::keep();
    host::before_fork();
    IS_FORKING.set(true);
    THREADS_FORKING.fetch_add(1, SeqCst);
    wait_until(|| THREADS_IN_LOADER.load(SeqCst) <= own_holds());
}

extern "C" fn in_parent() {
    IS_FORKING.set(false);
    THREADS_FORKING.fetch_sub(1, SeqCst);
    host::in_parent();
}

extern "C" fn in_child() {
    memory::in_child();
    IS_FORKING.set(false);
    THREADS_FORKING.store(0, SeqCst);
    THREADS_IN_LOADER.store(own_holds(), SeqCst);
    watch::abandon();
    reporting::abandon();
    signal::abandon();
    stderr::in_child();
    host::in_child();
}

pub fn register() {
    // SAFETY: the three are C functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
