//! The ledger behind its lock.
//!
//! A thread that finds the lock taken does not wait. For a moment it puts its events in the backlog, which is applied
//! before anything else is done with the ledger.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use whyoom_track::ledger::{Backlog, Device, Ledger};

use crate::base::locks::lock;
use crate::base::settings::SETTINGS;
use crate::base::threads::thread_id;
use crate::base::{arch, faults};

/// About 0.1 ms. An alarm that an event in the backlog raises is answered by the first event after that.
const TICKS_IN_BACKLOG: u64 = 1 << 18;

#[derive(Default)]
pub struct Books {
    ledger: Mutex<Ledger>,
    /// Only a job whose threads have met has one.
    pub(super) backlog: OnceLock<Box<Backlog>>,
    /// A bit for each of the first devices that is open.
    pub(super) open: AtomicU64,
}

per_thread! {
    /// When this thread began to use the backlog.
    static MET_ANOTHER: Option<u64> = None;
}

impl Books {
    /// The ledger, with every event so far applied.
    #[inline]
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.caught_up(lock(&self.ledger))
    }

    /// `None` if this thread's events are for the backlog.
    #[inline(always)]
    pub(super) fn ledger_if_free(&self) -> Option<MutexGuard<'_, Ledger>> {
        if MET_ANOTHER.get().is_some_and(|then| arch::ticks().wrapping_sub(then) < TICKS_IN_BACKLOG) {
            return None;
        }
        let Ok(ledger) = self.ledger.try_lock() else { return self.when_taken() };
        faults::with_a_lock_held();
        MET_ANOTHER.set(None);
        Some(self.caught_up(ledger))
    }

    /// A watermark's report must come at the allocation that crosses it, which may be the job's last.
    #[cold]
    fn when_taken(&self) -> Option<MutexGuard<'_, Ledger>> {
        if SETTINGS.config.watermark.is_some() {
            return Some(self.ledger());
        }
        MET_ANOTHER.set(Some(arch::ticks()));
        None
    }

    #[inline(always)]
    fn caught_up<'a>(&self, mut ledger: MutexGuard<'a, Ledger>) -> MutexGuard<'a, Ledger> {
        if let Some(backlog) = self.backlog.get().filter(|backlog| !backlog.is_empty()) {
            catch_up(backlog, &mut ledger);
        }
        ledger
    }

    #[inline(always)]
    pub(super) fn is_open(&self, device: Device) -> bool {
        self.open.load(Relaxed) & bit(device) != 0
    }
}

/// A thread that stayed at the lock would fetch the others' events one by one.
#[cold]
#[inline(never)]
fn catch_up(backlog: &Backlog, ledger: &mut Ledger) {
    if backlog.apply_to(ledger, thread_id()) {
        MET_ANOTHER.set(Some(arch::ticks()));
    }
}

#[inline(always)]
pub fn bit(device: Device) -> u64 {
    1u64.checked_shl(device).unwrap_or(0)
}
