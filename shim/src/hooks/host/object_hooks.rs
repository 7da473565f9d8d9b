//! The functions that are put in front of CPython's allocator.
//!
//! Its `free` is left alone where it can be: a sample is moved out of its arena into `malloc`'s heap, whose frees are seen.

use std::mem::transmute;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_report::Source;

use super::object_allocator::{Allocator, Hooks, LARGEST_IN_AN_ARENA, PYTHONS, is_foreign, is_free_wrapped};
use super::sampler::{FILTER, SAMPLING, enter};
use super::samples::{freeing, record};
use super::thread::{OBJECT_COUNT, THREAD, ThreadCounts};

pub static HOOKS: Hooks =
    Hooks { functions: [memory::HOOKS, objects::HOOKS], originals: [memory::ORIGINALS, objects::ORIGINALS] };

macro_rules! domain {
    ($name:ident, $index:literal) => {
        mod $name {
            use super::*;

            static MALLOC: AtomicUsize = AtomicUsize::new(0);
            static CALLOC: AtomicUsize = AtomicUsize::new(0);
            static REALLOC: AtomicUsize = AtomicUsize::new(0);
            static FREE: AtomicUsize = AtomicUsize::new(0);

            counting_objects!(malloc, MALLOC, THREAD::IMAGE, OBJECT_COUNT, sampled_malloc::<$index>);
            filtering!(second, free, FREE, FILTER, before_free);

            pub const ORIGINALS: [&AtomicUsize; 4] = [&MALLOC, &CALLOC, &REALLOC, &FREE];
            pub const HOOKS: Allocator = Allocator {
                context: 0,
                malloc,
                calloc: calloc::<$index>,
                realloc: realloc::<$index>,
                // SAFETY: it passes its arguments on as they are.
                free: unsafe { transmute::<unsafe extern "C" fn(), extern "C" fn(usize, usize)>(free) },
            };
        }
    };
}

domain!(memory, 0);
domain!(objects, 1);

/// The call is made last where it can be, so that the hook leaves no frame.
#[inline(always)]
fn counted<const DOMAIN: usize>(bytes: usize, call: impl FnOnce() -> usize) -> usize {
    if ThreadCounts::own().objects.passes(bytes) { call() } else { sampled::<DOMAIN>(bytes, call) }
}

/// The count is of the sizes asked for, large ones too, so that the hooks need neither round nor compare.
#[cold]
#[inline(never)]
fn sampled<const DOMAIN: usize>(bytes: usize, call: impl FnOnce() -> usize) -> usize {
    let (weight, mut address) = (ThreadCounts::own().objects.weigh(bytes as u64, SAMPLING.width.load(Relaxed)), call());
    if weight > 0 && address != 0 && bytes <= PYTHONS.largest.load(Relaxed) {
        let rounded = (bytes as u64).next_multiple_of(16);
        let weight = u128::from(weight) * u128::from(rounded) / bytes as u128;
        enter(0, || {
            if is_free_wrapped() || move_to_the_heap(DOMAIN, &mut address, rounded as usize) {
                record(Source::Python, address, rounded, weight as u64);
            }
        });
    }
    address
}

/// For a block that the job has not been given yet. CPython hands one that outgrows the arenas to `malloc`, and never takes
/// it back when it shrinks. Returns whether both calls came to the shim's hooks, as its `free` then will.
fn move_to_the_heap(domain: usize, address: &mut usize, bytes: usize) -> bool {
    let resize = |address: &mut usize, bytes| {
        let (resized, counted) =
            ThreadCounts::own().heap.apart(|| (HOOKS.original(domain).realloc)(0, *address, bytes));
        if resized != 0 {
            *address = resized;
            PYTHONS.is_foreign.fetch_or(counted < bytes as u64, Relaxed);
        }
        resized != 0 && !is_foreign()
    };
    !is_foreign() && resize(address, LARGEST_IN_AN_ARENA + 1) && resize(address, bytes)
}

extern "C" fn sampled_malloc<const DOMAIN: usize>(context: usize, bytes: usize) -> usize {
    sampled::<DOMAIN>(bytes, move || (HOOKS.original(DOMAIN).malloc)(context, bytes))
}

pub extern "C" fn calloc<const DOMAIN: usize>(context: usize, count: usize, size: usize) -> usize {
    counted::<DOMAIN>(count.saturating_mul(size), move || (HOOKS.original(DOMAIN).calloc)(context, count, size))
}

pub extern "C" fn realloc<const DOMAIN: usize>(context: usize, old: usize, bytes: usize) -> usize {
    if FILTER.may_hold(old) {
        return realloc_of_a_sample::<DOMAIN>(context, old, bytes);
    }
    counted::<DOMAIN>(bytes, move || (HOOKS.original(DOMAIN).realloc)(context, old, bytes))
}

/// A function of its own, so that a `realloc` of any other block saves no registers.
#[cold]
#[inline(never)]
extern "C" fn realloc_of_a_sample<const DOMAIN: usize>(context: usize, old: usize, bytes: usize) -> usize {
    freeing(old);
    counted::<DOMAIN>(bytes, move || (HOOKS.original(DOMAIN).realloc)(context, old, bytes))
}

extern "C" fn before_free(address: usize) {
    freeing(address);
}
