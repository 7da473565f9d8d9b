//! Tells when a module has been unloaded, without asking the loader each time.
//!
//! Another thread may load a library at the same address before `dlclose` has returned. So the loader is asked from the
//! moment that a `dlclose` begins until it has been asked once after its end.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use whyoom_track::unwind::Epoch;

use super::modules::each_module;

/// Counts of the calls of `dlclose`.
struct Unloads {
    /// The loader's own count, which `dlmopen` can lower.
    by_loader: AtomicU64,
    begun: AtomicU64,
    ended: AtomicU64,
    /// How many had ended before the loader was last asked.
    accounted_for: AtomicU64,
    epoch: AtomicU32,
}

static UNLOADS: Unloads = Unloads {
    by_loader: AtomicU64::new(0),
    begun: AtomicU64::new(0),
    ended: AtomicU64::new(0),
    accounted_for: AtomicU64::new(0),
    epoch: AtomicU32::new(0),
};

pub fn closing<T>(dlclose: impl FnOnce() -> T) -> T {
    UNLOADS.begun.fetch_add(1, SeqCst);
    let result = dlclose();
    UNLOADS.ended.fetch_add(1, SeqCst);
    result
}

/// Misses an unloading that did not pass the `dlclose` hook, such as glibc's own, until `exact_epoch` is next called.
pub fn epoch() -> Epoch {
    if UNLOADS.accounted_for.load(SeqCst) == UNLOADS.begun.load(SeqCst) {
        Epoch(UNLOADS.epoch.load(SeqCst))
    } else {
        exact_epoch()
    }
}

#[cold]
pub fn exact_epoch() -> Epoch {
    let ended = UNLOADS.ended.load(SeqCst);
    // The loader's lock makes the comparison and the increment one step.
    each_module(|module| {
        if UNLOADS.by_loader.load(SeqCst) != module.unloads() {
            UNLOADS.epoch.fetch_add(1, SeqCst);
            UNLOADS.by_loader.store(module.unloads(), SeqCst);
        }
        Some(())
    });
    UNLOADS.accounted_for.fetch_max(ended, SeqCst);
    Epoch(UNLOADS.epoch.load(SeqCst))
}
