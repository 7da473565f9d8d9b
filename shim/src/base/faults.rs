//! Failures that `WHYOOM_FAULT` asks for, to test that the job survives them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_track::config::Fault;

use super::settings::SETTINGS;

struct Left {
    /// How many more may succeed, plus one. 0 for any number.
    locks: AtomicU64,
    allocations: AtomicU64,
}

static LEFT: Left = Left { locks: AtomicU64::new(0), allocations: AtomicU64::new(0) };

pub fn on_load() {
    match SETTINGS.config.fault {
        Some(Fault::Lock(count)) => LEFT.locks.store(count, Relaxed),
        Some(Fault::Memory(count)) => LEFT.allocations.store(count, Relaxed),
        _ => {}
    }
}

/// A release build has no count on its paths.
#[inline(always)]
fn has_run_out(count: &AtomicU64) -> bool {
    cfg!(debug_assertions) && count.fetch_update(Relaxed, Relaxed, |left| (left > 1).then(|| left - 1)) == Err(1)
}

#[inline(always)]
pub fn with_a_lock_held() {
    assert!(!has_run_out(&LEFT.locks), "WHYOOM_FAULT asked for this");
}

#[inline(always)]
pub fn count_an_allocation() {
    has_run_out(&LEFT.allocations);
}

/// Whether the kernel is to give the shim no more pages.
#[inline(always)]
pub fn is_memory_gone() -> bool {
    cfg!(debug_assertions) && LEFT.allocations.load(Relaxed) == 1
}

#[inline]
pub fn fail_if_told(place: Fault) {
    assert!(SETTINGS.config.fault != Some(place), "WHYOOM_FAULT asked for this");
}
