//! Moves a process on to the next stage once it has grown.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use whyoom_explain::probes::procfs::Status;
use whyoom_report::units::MIB;

use super::{SAMPLER, Sampler, objects, probes, sampler};
use crate::settings::now;
use crate::unnoticed::SafeIo;

const BEFORE_SAMPLING: u64 = 6 * MIB;
pub const BEFORE_WATCHING: u64 = 32 * MIB;
const NANOSECONDS_BETWEEN_LOOKS: u64 = 250_000;
const FAULTS_BETWEEN_LOOKS: u64 = 128;

static LATEST_LOOK: AtomicU64 = AtomicU64::new(0);
static FAULTS: AtomicU64 = AtomicU64::new(0);
static RESIDENT: AtomicU64 = AtomicU64::new(0);
/// What a forked child began with is no growth of its own. Its first allocation finds that out.
static INHERITED: AtomicU64 = AtomicU64::new(0);
static IS_NEW_CHILD: AtomicBool = AtomicBool::new(false);

pub fn beyond_inherited(resident: u64) -> u64 {
    resident.saturating_sub(INHERITED.load(Relaxed))
}

/// It reads `/proc` only after the process has touched new pages.
fn grown() -> u64 {
    let time = now().0;
    if time.wrapping_sub(LATEST_LOOK.load(Relaxed)) >= NANOSECONDS_BETWEEN_LOOKS {
        LATEST_LOOK.store(time, Relaxed);
        let faults = probes::usage().faults;
        if faults.abs_diff(FAULTS.load(Relaxed)) >= FAULTS_BETWEEN_LOOKS || IS_NEW_CHILD.load(Relaxed) {
            let _safe = SafeIo::begin();
            FAULTS.store(faults, Relaxed);
            RESIDENT.store(Status::own().map_or(0, |status| status.resident()), Relaxed);
            if IS_NEW_CHILD.swap(false, Relaxed) {
                INHERITED.store(RESIDENT.load(Relaxed), Relaxed);
            }
        }
    }
    beyond_inherited(RESIDENT.load(Relaxed))
}

pub fn sampler_if_grown(request: u64) -> Option<&'static Sampler> {
    SAMPLER.get().or_else(|| (grown().saturating_add(request) >= BEFORE_SAMPLING).then(sampler)?)
}

/// A block that is not touched yet counts too, since no hook will see it being filled.
pub fn notice(sampler: &'static Sampler, live: u64) {
    if sampler.watcher.is_running() {
        sampler.watcher.wake_at(live + objects::arenas());
    } else if live >= BEFORE_WATCHING || sampler.cuda.get().is_some() || grown() >= BEFORE_WATCHING {
        sampler.watcher.start(sampler);
    }
}

pub fn in_child() {
    IS_NEW_CHILD.store(true, Relaxed);
    LATEST_LOOK.store(u64::MAX / 2, Relaxed);
}
