//! Tells when a module has been unloaded, without asking the loader each time.
//!
//! Another thread may load a library at the same address before `dlclose` has returned. So the loader is asked from the
//! moment that a `dlclose` begins until it has been asked once after its end.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use whyoom_track::unwind::Epoch;

use super::modules::each_module;

static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);
/// How many had ended before the loader was last asked.
static ACCOUNTED_FOR: AtomicU64 = AtomicU64::new(0);
/// The loader's own count, which `dlmopen` can lower.
static UNLOADS: AtomicU64 = AtomicU64::new(0);
static EPOCH: AtomicU32 = AtomicU32::new(0);

pub fn closing<T>(dlclose: impl FnOnce() -> T) -> T {
    BEGUN.fetch_add(1, SeqCst);
    let result = dlclose();
    ENDED.fetch_add(1, SeqCst);
    result
}

/// Misses an unloading that did not pass the `dlclose` hook, such as glibc's own, until `exact_epoch` is next called.
pub fn epoch() -> Epoch {
    if ACCOUNTED_FOR.load(SeqCst) == BEGUN.load(SeqCst) { Epoch(EPOCH.load(SeqCst)) } else { exact_epoch() }
}

#[cold]
pub fn exact_epoch() -> Epoch {
    let ended = ENDED.load(SeqCst);
    // The loader's lock makes the comparison and the increment one step.
    each_module(|module| {
        if UNLOADS.load(SeqCst) != module.unloads() {
            EPOCH.fetch_add(1, SeqCst);
            UNLOADS.store(module.unloads(), SeqCst);
        }
        Some(())
    });
    ACCOUNTED_FOR.fetch_max(ended, SeqCst);
    Epoch(EPOCH.load(SeqCst))
}
