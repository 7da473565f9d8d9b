//! Taking a lock, and the order in which locks are taken.
//!
//! The locks are std's, which are bare futexes, or in the event log bare flags. parking_lot queues its waiters in a table for the
//! whole process, which a forked child could inherit locked. Each lock lies in a `PerProcess`, which a forked child abandons.
//!
//! A thread that holds a lock takes only those further down this list.
//!
//! 1. The job's own: a framework's allocator lock, and the GIL. A hook may be called with them, and the shim takes neither.
//! 2. `LOOKOUT`, for one reading of the host.
//! 3. `REPORTER`, for one report.
//! 4. The loader's, which 2 and 3 take to find symbols. A job's thread may hold it when it reaches a hook, so it waits for
//!    2 and 3 only for a time (`try_lock_for`).
//! 5. The short ones, which are never held together: the ledger, the known stacks, the lanes of bare stacks, the modules'
//!    names, the samples, the questions and the answers in `SAMPLER`, the watcher's speech, and the lists in `RECENT`, `RETRIES`,
//!    `PLAN_SEARCH`, `GRAPHS`, `ALLOCATORS`, `VERDICTS`, `WARNINGS` and `READS`, and a rehearsal's diary.
//! 6. The event log's lanes and the recorder, which may be taken under the ledger's lock.
//! 7. The shim's own heap, in `memory`, which any allocation takes.

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use super::faults;
use super::threads::{SHORTEST_NAP, nap, wait_until};

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = mutex.lock().expect("another thread has panicked, and has said so");
    faults::with_a_lock_held();
    guard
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

/// How a thread waits for a lane of the log. To spin or to yield would never let a holder of lower priority run.
pub struct Napping;

impl spin::RelaxStrategy for Napping {
    #[cold]
    fn relax() {
        nap(SHORTEST_NAP);
    }
}
