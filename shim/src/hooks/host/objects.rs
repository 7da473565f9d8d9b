//! When CPython's own allocator is wrapped. It puts objects of up to 512 bytes in arenas.
//!
//! The line that takes an arena is whichever allocates most, and not the one that keeps most. So the objects are sampled, but
//! only while the arenas grow or what is in them is replaced, since that slows every object down.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use whyoom_report::units::MIB;

use super::sampler::{Sampler, enter};
use super::stages::{self, arenas};
use super::{callers, object_allocator};
use crate::base::settings::now;

const GROWTH_BEFORE_WRAPPING: u64 = 4 * MIB;
/// With mimalloc only the resident size tells, and imports cannot be left out.
const UNEXPLAINED_BEFORE_WRAPPING: u64 = 12 * MIB;
const WORTH_KEEPING: u64 = 32 * MIB;
const SECOND: u64 = 1_000_000_000;

struct Wrapping {
    is_on: AtomicBool,
    most_arenas: AtomicU64,
    unsampled_at_start: AtomicU64,
    /// Outside imports, since the allocator was last wrapped. With mimalloc, what was unexplained then.
    growth: AtomicU64,
    latest_growth: AtomicU64,
    /// It doubles each time, so that a slow leak keeps the allocator wrapped in the end.
    patience: AtomicU64,
    /// While samples are kept with no wrapper, the estimate below which they have grown stale. Otherwise 0.
    least_kept: AtomicU64,
    has_grown_stale: AtomicBool,
}

static WRAPPING: Wrapping = Wrapping {
    is_on: AtomicBool::new(false),
    most_arenas: AtomicU64::new(0),
    unsampled_at_start: AtomicU64::new(0),
    growth: AtomicU64::new(0),
    latest_growth: AtomicU64::new(0),
    patience: AtomicU64::new(SECOND),
    least_kept: AtomicU64::new(0),
    has_grown_stale: AtomicBool::new(false),
};

/// For an interpreter that was loaded after the start.
pub fn find_python(sampler: &Sampler) {
    if !callers::knows_python() && sampler.stacks.has_found_python() {
        callers::find_python();
    }
}

/// The bytes of arenas that are not covered by the samples, and of those that are, less the objects in them.
pub fn unsampled_and_idle(objects: u64) -> (u64, u64) {
    let is_sampled = WRAPPING.is_on.load(Relaxed) && !object_allocator::is_foreign();
    let unsampled = if is_sampled { WRAPPING.unsampled_at_start.load(Relaxed) } else { u64::MAX };
    let unsampled = unsampled.min(arenas().saturating_sub(objects));
    (unsampled, arenas().saturating_sub(unsampled + objects + objects / 8))
}

pub fn note() -> Option<String> {
    let text = "Python's allocator has been replaced (as by tracemalloc or -X dev), so small objects are not sampled.";
    object_allocator::is_foreign().then(|| text.into())
}

/// The thread holds the GIL, and is inside the allocator.
pub fn arena_taken(bytes: u64) {
    let arenas = stages::add_arena(bytes);
    if WRAPPING.most_arenas.fetch_max(arenas, Relaxed) >= arenas {
        return;
    }
    enter(0, || {
        let Some(sampler) = stages::sampler_if_grown(bytes) else { return };
        WRAPPING.latest_growth.store(now().0, Relaxed);
        if !WRAPPING.is_on.load(Relaxed)
            && !sampler.stacks.for_sample().is_importing()
            && (WRAPPING.growth.fetch_add(bytes, Relaxed) + bytes >= GROWTH_BEFORE_WRAPPING
                || WRAPPING.least_kept.load(Relaxed) > 0)
        {
            WRAPPING.growth.store(0, Relaxed);
            wrap(sampler.with_heap(|heap| heap.objects).unwrap_or(0));
        }
        stages::notice(sampler, sampler.with_heap(|heap| heap.live).unwrap_or(0));
    });
}

/// It reserves far ahead, and no hook sees the pages being filled.
pub fn mimalloc_seen(bytes: u64) {
    object_allocator::note_mimalloc();
    enter(0, || stages::sampler_if_grown(bytes).into_iter().for_each(|sampler| stages::notice(sampler, bytes)));
}

/// From the watcher. A Python with mimalloc is 3.13 or later, whose allocators may be set from any thread.
pub fn wrap_mimalloc_if_growing(unexplained: u64, objects: u64) {
    if object_allocator::has_mimalloc() {
        if WRAPPING.most_arenas.fetch_max(objects, Relaxed) + MIB <= objects {
            WRAPPING.latest_growth.store(now().0, Relaxed);
        }
        if !WRAPPING.is_on.load(Relaxed) && unexplained >= WRAPPING.growth.load(Relaxed) + UNEXPLAINED_BEFORE_WRAPPING {
            WRAPPING.growth.store(unexplained, Relaxed);
            wrap(objects);
        }
    }
}

/// The thread holds the GIL. Other objects may be taking the place of the sampled ones, with no new arena to show it.
pub fn sample_freed(objects: u64) {
    if objects < WRAPPING.least_kept.load(Relaxed) {
        enter(0, || {
            WRAPPING.has_grown_stale.store(true, Relaxed);
            wrap(objects);
        });
    }
}

fn wrap(objects: u64) {
    if !WRAPPING.is_on.swap(true, AcqRel) {
        WRAPPING.least_kept.store(0, Relaxed);
        WRAPPING.latest_growth.store(now().0, Relaxed);
        WRAPPING.unsampled_at_start.store(arenas().saturating_sub(objects), Relaxed);
        WRAPPING.is_on.store(object_allocator::put_in(), Release);
    }
}

/// From a hook, so the GIL is held where there is one. Many objects that stay, such as a data set's, keep their samples.
pub fn unwrap_if_settled(sampler: &Sampler) {
    if now().0.saturating_sub(WRAPPING.latest_growth.load(Relaxed)) < WRAPPING.patience.load(Relaxed) {
        return;
    }
    let Some((objects, live)) = sampler.with_heap(|heap| (heap.objects, heap.live)) else { return };
    let is_little = objects < WORTH_KEEPING.max(live / 10);
    if (is_little || !(object_allocator::is_free_wrapped() || WRAPPING.has_grown_stale.load(Relaxed)))
        && object_allocator::take_out()
    {
        if is_little {
            sampler.with_heap(|heap| heap.forget_objects());
            WRAPPING.has_grown_stale.store(false, Relaxed);
        } else {
            WRAPPING.least_kept.store(objects - objects / 20, Relaxed);
            WRAPPING.most_arenas.store(arenas(), Relaxed);
        }
        WRAPPING.patience.store(WRAPPING.patience.load(Relaxed).saturating_mul(2), Relaxed);
        WRAPPING.is_on.store(false, Release);
    }
}

/// The parent's samples are gone.
pub fn in_child() {
    WRAPPING.unsampled_at_start.store(arenas(), Relaxed);
    WRAPPING.most_arenas.store(arenas(), Relaxed);
    WRAPPING.least_kept.store(0, Relaxed);
}
