//! When CPython's own allocator is wrapped. It puts objects of up to 512 bytes in arenas.
//!
//! The line that takes an arena is whichever allocates most, and not the one that keeps most. So the objects are sampled, but
//! only while the arenas grow or what is in them is replaced, since that slows every object down.

mod hooks;

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use whyoom_report::units::MIB;

use super::{Sampler, callers, enter, growth};
use crate::settings::now;

const GROWTH_BEFORE_WRAPPING: u64 = 4 * MIB;
/// With mimalloc only the resident size tells, and imports cannot be left out.
const UNEXPLAINED_BEFORE_WRAPPING: u64 = 12 * MIB;
const WORTH_KEEPING: u64 = 32 * MIB;
const SECOND: u64 = 1_000_000_000;

static IS_WRAPPED: AtomicBool = AtomicBool::new(false);
static ARENAS: AtomicU64 = AtomicU64::new(0);
static MOST_ARENAS: AtomicU64 = AtomicU64::new(0);
static UNSAMPLED_WHEN_WRAPPED: AtomicU64 = AtomicU64::new(0);
/// Outside imports, since the allocator was last wrapped. With mimalloc, what was unexplained then.
static GROWTH: AtomicU64 = AtomicU64::new(0);
static LATEST_GROWTH: AtomicU64 = AtomicU64::new(0);
/// It doubles each time, so that a slow leak keeps the allocator wrapped in the end.
static PATIENCE: AtomicU64 = AtomicU64::new(SECOND);
/// While samples are kept with no wrapper, the estimate below which they have grown stale. Otherwise 0.
static LEAST_KEPT: AtomicU64 = AtomicU64::new(0);
static HAS_GROWN_STALE: AtomicBool = AtomicBool::new(false);

/// For an interpreter that was loaded after the start.
pub fn find_python(sampler: &Sampler) {
    if !callers::knows_python() && sampler.stacks.has_found_python() {
        callers::find_python();
    }
}

pub fn arenas() -> u64 {
    ARENAS.load(Relaxed)
}

/// The bytes of arenas that are not covered by the samples, and of those that are, less the objects in them.
pub fn unsampled_and_idle(objects: u64) -> (u64, u64) {
    let is_sampled = IS_WRAPPED.load(Relaxed) && !hooks::is_foreign();
    let unsampled = if is_sampled { UNSAMPLED_WHEN_WRAPPED.load(Relaxed) } else { u64::MAX };
    let unsampled = unsampled.min(arenas().saturating_sub(objects));
    (unsampled, arenas().saturating_sub(unsampled + objects + objects / 8))
}

pub fn note() -> Option<String> {
    let text = "Python's allocator has been replaced (as by tracemalloc or -X dev), so small objects are not sampled.";
    hooks::is_foreign().then(|| text.into())
}

/// The thread holds the GIL, and is inside the allocator.
pub fn arena_taken(bytes: u64) {
    let arenas = ARENAS.fetch_add(bytes, Relaxed) + bytes;
    if MOST_ARENAS.fetch_max(arenas, Relaxed) >= arenas {
        return;
    }
    enter(0, || {
        let Some(sampler) = growth::sampler_if_grown(bytes) else { return };
        LATEST_GROWTH.store(now().0, Relaxed);
        if !IS_WRAPPED.load(Relaxed)
            && !sampler.stacks.for_sample().is_importing()
            && (GROWTH.fetch_add(bytes, Relaxed) + bytes >= GROWTH_BEFORE_WRAPPING || LEAST_KEPT.load(Relaxed) > 0)
        {
            GROWTH.store(0, Relaxed);
            wrap(sampler.with_heap(|heap| heap.objects).unwrap_or(0));
        }
        growth::notice(sampler, sampler.with_heap(|heap| heap.live).unwrap_or(0));
    });
}

pub fn arena_returned(bytes: u64) {
    _ = ARENAS.fetch_update(Relaxed, Relaxed, |arenas| Some(arenas.saturating_sub(bytes)));
}

/// It reserves far ahead, and no hook sees the pages being filled.
pub fn mimalloc_seen(bytes: u64) {
    hooks::note_mimalloc();
    enter(0, || growth::sampler_if_grown(bytes).into_iter().for_each(|sampler| growth::notice(sampler, bytes)));
}

/// From the watcher. A Python with mimalloc is 3.13 or later, whose allocators may be set from any thread.
pub fn wrap_mimalloc_if_growing(unexplained: u64, objects: u64) {
    if hooks::has_mimalloc() {
        if MOST_ARENAS.fetch_max(objects, Relaxed) + MIB <= objects {
            LATEST_GROWTH.store(now().0, Relaxed);
        }
        if !IS_WRAPPED.load(Relaxed) && unexplained >= GROWTH.load(Relaxed) + UNEXPLAINED_BEFORE_WRAPPING {
            GROWTH.store(unexplained, Relaxed);
            wrap(objects);
        }
    }
}

/// The thread holds the GIL. Other objects may be taking the place of the sampled ones, with no new arena to show it.
pub fn sample_freed(objects: u64) {
    if objects < LEAST_KEPT.load(Relaxed) {
        enter(0, || {
            HAS_GROWN_STALE.store(true, Relaxed);
            wrap(objects);
        });
    }
}

fn wrap(objects: u64) {
    if !IS_WRAPPED.swap(true, AcqRel) {
        LEAST_KEPT.store(0, Relaxed);
        LATEST_GROWTH.store(now().0, Relaxed);
        UNSAMPLED_WHEN_WRAPPED.store(arenas().saturating_sub(objects), Relaxed);
        IS_WRAPPED.store(hooks::put_in(), Release);
    }
}

/// From a hook, so the GIL is held where there is one. Many objects that stay, such as a data set's, keep their samples.
pub fn unwrap_if_settled(sampler: &Sampler) {
    if now().0.saturating_sub(LATEST_GROWTH.load(Relaxed)) < PATIENCE.load(Relaxed) {
        return;
    }
    let Some((objects, live)) = sampler.with_heap(|heap| (heap.objects, heap.live)) else { return };
    let is_little = objects < WORTH_KEEPING.max(live / 10);
    if (is_little || !(hooks::is_free_wrapped() || HAS_GROWN_STALE.load(Relaxed))) && hooks::take_out() {
        if is_little {
            sampler.with_heap(|heap| heap.forget_objects());
            HAS_GROWN_STALE.store(false, Relaxed);
        } else {
            LEAST_KEPT.store(objects - objects / 20, Relaxed);
            MOST_ARENAS.store(arenas(), Relaxed);
        }
        PATIENCE.store(PATIENCE.load(Relaxed).saturating_mul(2), Relaxed);
        IS_WRAPPED.store(false, Release);
    }
}

/// The parent's samples are gone.
pub fn in_child() {
    UNSAMPLED_WHEN_WRAPPED.store(arenas(), Relaxed);
    MOST_ARENAS.store(arenas(), Relaxed);
    LEAST_KEPT.store(0, Relaxed);
}
