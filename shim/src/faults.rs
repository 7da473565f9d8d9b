//! Failures that `WHYOOM_FAULT` asks for, to test that the job survives them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_track::config::Fault;

use crate::settings::SETTINGS;

/// How many more may succeed, plus one. 0 for any number.
static LOCKS: AtomicU64 = AtomicU64::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

pub fn on_load() {
    match SETTINGS.config.fault {
        Some(Fault::Lock(count)) => LOCKS.store(count, Relaxed),
        Some(Fault::Memory(count)) => ALLOCATIONS.store(count, Relaxed),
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
    assert!(!has_run_out(&LOCKS), "WHYOOM_FAULT asked for this");
}

#[inline(always)]
pub fn count_an_allocation() {
    has_run_out(&ALLOCATIONS);
}

/// Whether the kernel is to give the shim no more pages.
#[inline(always)]
pub fn is_memory_gone() -> bool {
    cfg!(debug_assertions) && ALLOCATIONS.load(Relaxed) == 1
}
