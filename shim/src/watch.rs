//! The shim's state in a process that uses CUDA, and the only way in to it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use whyoom_explain::recording::Observed;
use whyoom_explain::stored::roll;
use whyoom_track::config::Fault;
use whyoom_track::ledger::{Memory, Origin, Outline};
use whyoom_track::stack::Stack;

use crate::books::Books;
use crate::cuda::driver::Driver;
use crate::cuda::retries::Retries;
use crate::fork::PerProcess;
use crate::holder::Holders;
use crate::pools::allocators::Allocators;
use crate::pools::cudnn::PlanSearch;
use crate::pools::graph::Graphs;
use crate::pools::verdicts::Verdicts;
use crate::recorder::Recorder;
use crate::settings::{SETTINGS, now};
use crate::stacks::Stacks;
use crate::unnoticed::{Errno, SafeIo, say};
use crate::{faults, host, memory, reporting, signal};

/// The locks are std's, which are bare futexes. parking_lot queues its waiters in a table for the whole process, which a
/// forked child could inherit locked.
#[derive(Default)]
pub struct Watch {
    pub books: Books,
    pub recorder: Recorder,
    pub stacks: Stacks,
    pub retries: Retries,
    pub plan_search: PlanSearch,
    pub graphs: Graphs,
    pub holders: Holders,
    pub allocators: Allocators,
    pub verdicts: Verdicts,
    pub pytorch_is_known: OnceLock<bool>,
    driver: OnceLock<Driver>,
}

static WATCH: PerProcess<Watch> = PerProcess::new();
static IS_STOPPED: AtomicBool = AtomicBool::new(false);
/// CUDA and NVML must not be called in the child of a process that has used them.
static IS_FORKED_FROM_CUDA: AtomicBool = AtomicBool::new(false);

per_thread! {
    /// The shim's own code is running, so any hook that is reached was reached by it.
    static IS_BUSY: bool = false;
    static THREAD_ID: u32 = 0;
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

/// For a sign that the process uses CUDA: it starts the watching if need be.
#[inline]
pub fn observe<T>(work: impl FnOnce(&'static Watch) -> T) -> Option<T> {
    protect(|| current().or_else(start).map(work))?
}

/// For what also happens in a process that does not use CUDA.
#[inline]
pub fn observe_if_started<T>(work: impl FnOnce(&'static Watch) -> T) -> Option<T> {
    current().and_then(|watch| protect(|| work(watch)))
}

fn current() -> Option<&'static Watch> {
    WATCH.get()
}

#[cold]
fn start() -> Option<&'static Watch> {
    if !memory::prepare() {
        stop(memory::NO_MEMORY);
        return None;
    }
    let watch = Watch::default();
    if watch.recorder.is_on() {
        watch.books.ledger().journal.start();
    }
    let (watch, is_first) = WATCH.start(watch);
    if is_first {
        set_panic_hook();
        reporting::register_exit();
        sign_the_roll();
        signal::start();
        host::on_first_use_of_cuda();
    }
    Some(watch)
}

pub fn stacks() -> Option<&'static Stacks> {
    Some(&current()?.stacks)
}

pub fn outline() -> Option<Outline> {
    Some(current()?.books.ledger().outline())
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

/// In a forked child. Any of the locks may be held by a thread that no longer exists.
pub fn abandon() {
    if WATCH.abandon() {
        IS_FORKED_FROM_CUDA.store(true, Relaxed);
    }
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

#[inline]
pub fn origin(stack: Arc<Stack>) -> Origin {
    Origin { stack, time: now(), thread: thread_id(), call: 0, track: None }
}

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = mutex.lock().expect("another thread has panicked, and has said so");
    faults::with_a_lock_held();
    guard
}

#[inline]
pub fn fail_if_told(place: Fault) {
    assert!(SETTINGS.config.fault != Some(place), "WHYOOM_FAULT asked for this");
}

fn sign_the_roll() {
    let _safe = SafeIo::begin();
    roll::sign(&SETTINGS.folder, SETTINGS.started);
}

impl Watch {
    /// `None` where the driver is not loaded, or must not be called.
    pub fn driver(&self) -> Option<&Driver> {
        if self.driver.get().is_none() && !IS_FORKED_FROM_CUDA.load(Relaxed) {
            // Not `get_or_init`: no lock of ours may be held while the loader's is waited for.
            _ = self.driver.set(Driver::find()?);
        }
        self.driver.get()
    }

    /// For a recording, of something that is observed now.
    pub fn note(&self, observed: impl FnOnce() -> Observed) {
        self.recorder.note(|| (self.books.ledger().journal.changes().len(), observed()));
    }

    pub fn current_device(&self) -> Option<Memory> {
        Some(Memory::Device(self.driver()?.current_context()?.1))
    }
}
