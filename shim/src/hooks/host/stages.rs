//! Moves a process on to the next stage once it has grown.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use whyoom_explain::probes::procfs::Status;
use whyoom_report::units::MIB;

use super::probes;
use super::sampler::{SAMPLER, Sampler, sampler};
use crate::base::safe_io::SafeIo;
use crate::base::settings::now;

const BEFORE_SAMPLING: u64 = 6 * MIB;
pub const BEFORE_WATCHING: u64 = 32 * MIB;
const NANOSECONDS_BETWEEN_LOOKS: u64 = 250_000;
const FAULTS_BETWEEN_LOOKS: u64 = 128;

/// The size of the process when it was last read.
struct Size {
    latest_look: AtomicU64,
    faults: AtomicU64,
    resident: AtomicU64,
    /// What a forked child began with is no growth of its own. Its first allocation finds that out.
    inherited: AtomicU64,
    is_new_child: AtomicBool,
    /// The bytes of CPython's arenas.
    arenas: AtomicU64,
}

static SIZE: Size = Size {
    latest_look: AtomicU64::new(0),
    faults: AtomicU64::new(0),
    resident: AtomicU64::new(0),
    inherited: AtomicU64::new(0),
    is_new_child: AtomicBool::new(false),
    arenas: AtomicU64::new(0),
};

pub fn beyond_inherited(resident: u64) -> u64 {
    resident.saturating_sub(SIZE.inherited.load(Relaxed))
}

/// It reads `/proc` only after the process has touched new pages.
fn grown() -> u64 {
    let time = now().0;
    if time.wrapping_sub(SIZE.latest_look.load(Relaxed)) >= NANOSECONDS_BETWEEN_LOOKS {
        SIZE.latest_look.store(time, Relaxed);
        let faults = probes::usage().faults;
        if faults.abs_diff(SIZE.faults.load(Relaxed)) >= FAULTS_BETWEEN_LOOKS || SIZE.is_new_child.load(Relaxed) {
            let _safe = SafeIo::begin();
            SIZE.faults.store(faults, Relaxed);
            SIZE.resident.store(Status::own().map_or(0, |status| status.resident()), Relaxed);
            if SIZE.is_new_child.swap(false, Relaxed) {
                SIZE.inherited.store(SIZE.resident.load(Relaxed), Relaxed);
            }
        }
    }
    beyond_inherited(SIZE.resident.load(Relaxed))
}

pub fn sampler_if_grown(request: u64) -> Option<&'static Sampler> {
    SAMPLER.get().or_else(|| (grown().saturating_add(request) >= BEFORE_SAMPLING).then(sampler)?)
}

/// A block that is not touched yet counts too, since no hook will see it being filled.
pub fn notice(sampler: &'static Sampler, live: u64) {
    if sampler.watcher.is_running() {
        sampler.watcher.wake_at(live + arenas());
    } else if live >= BEFORE_WATCHING || sampler.cuda.get().is_some() || grown() >= BEFORE_WATCHING {
        sampler.watcher.start();
    }
}

pub fn in_child() {
    SIZE.is_new_child.store(true, Relaxed);
    SIZE.latest_look.store(u64::MAX / 2, Relaxed);
}

pub fn arenas() -> u64 {
    SIZE.arenas.load(Relaxed)
}

/// Returns the bytes of all of them.
pub fn add_arena(bytes: u64) -> u64 {
    SIZE.arenas.fetch_add(bytes, Relaxed) + bytes
}

pub fn arena_returned(bytes: u64) {
    _ = SIZE.arenas.fetch_update(Relaxed, Relaxed, |arenas| Some(arenas.saturating_sub(bytes)));
}
