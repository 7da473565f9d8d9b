//! CPython's own allocator, which puts objects of up to 512 bytes in arenas.
//!
//! The line that takes an arena is whichever allocates most, and not the one that keeps most. So the allocator is wrapped,
//! but only while the arenas grow or its objects are much of the process, since that slows every object down.
//! Its `free` is left alone where it can be: a sample is moved out of its arena into `malloc`'s heap, whose frees are seen.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use whyoom_core::host::MIB;
use whyoom_core::report::Source;

use super::thread::Thread;
use super::{FILTER, Sampler, WIDTH, allocators, callers, enter, freeing, growth, record};
use crate::loader;
use crate::settings::now;

const GROWTH_BEFORE_WRAPPING: u64 = 4 * MIB;
/// With mimalloc only the resident size tells, and imports cannot be left out.
const UNEXPLAINED_BEFORE_WRAPPING: u64 = 12 * MIB;
const WORTH_KEEPING: u64 = 32 * MIB;
const SECOND: u64 = 1_000_000_000;
const LARGEST_IN_AN_ARENA: usize = 512;

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [c_int; 2] = [1, 2];

/// `PyMemAllocatorEx`
#[derive(Clone, Copy)]
#[repr(C)]
struct Allocator {
    context: usize,
    malloc: extern "C" fn(usize, usize) -> usize,
    calloc: extern "C" fn(usize, usize, usize) -> usize,
    realloc: extern "C" fn(usize, usize, usize) -> usize,
    free: extern "C" fn(usize, usize),
}

struct Api {
    get: unsafe extern "C" fn(c_int, *mut Allocator),
    set: unsafe extern "C" fn(c_int, &Allocator),
}

static API: OnceLock<Option<Api>> = OnceLock::new();
/// The four functions of each domain, as they were.
static ORIGINALS: [[&AtomicUsize; 4]; 2] = [memory::ORIGINALS, objects::ORIGINALS];
/// Anything larger goes on to `malloc`, and is counted there. mimalloc keeps every size to itself.
static LARGEST: AtomicUsize = AtomicUsize::new(LARGEST_IN_AN_ARENA);

static IS_WRAPPED: AtomicBool = AtomicBool::new(false);
static IS_FREE_WRAPPED: AtomicBool = AtomicBool::new(false);
static IS_FOREIGN: AtomicBool = AtomicBool::new(false);
static ARENAS: AtomicU64 = AtomicU64::new(0);
static MOST_ARENAS: AtomicU64 = AtomicU64::new(0);
static ARENAS_WHEN_WRAPPED: AtomicU64 = AtomicU64::new(0);
/// Outside imports, since the allocator was last wrapped. With mimalloc, what was unexplained then.
static GROWTH: AtomicU64 = AtomicU64::new(0);
static LATEST_GROWTH: AtomicU64 = AtomicU64::new(0);
/// It doubles each time, so that a slow leak keeps the allocator wrapped in the end.
static PATIENCE: AtomicU64 = AtomicU64::new(SECOND);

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
    let is_sampled = IS_WRAPPED.load(Relaxed) && !IS_FOREIGN.load(Relaxed);
    let unsampled = if is_sampled { ARENAS_WHEN_WRAPPED.load(Relaxed) } else { u64::MAX };
    let unsampled = unsampled.min(arenas().saturating_sub(objects));
    (unsampled, arenas().saturating_sub(unsampled + objects + objects / 8))
}

pub fn note() -> Option<String> {
    let text = "Python's allocator has been replaced (as by tracemalloc or -X dev), so small objects are not sampled.";
    IS_FOREIGN.load(Relaxed).then(|| text.into())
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
            && GROWTH.fetch_add(bytes, Relaxed) + bytes >= GROWTH_BEFORE_WRAPPING
        {
            GROWTH.store(0, Relaxed);
            wrap();
        }
        growth::notice(sampler, sampler.with_heap(|heap| heap.live).unwrap_or(0));
    });
}

pub fn arena_returned(bytes: u64) {
    _ = ARENAS.fetch_update(Relaxed, Relaxed, |arenas| Some(arenas.saturating_sub(bytes)));
}

/// It reserves far ahead, and no hook sees the pages being filled.
pub fn mimalloc_seen(bytes: u64) {
    LARGEST.store(usize::MAX, Relaxed);
    enter(0, || growth::sampler_if_grown(bytes).into_iter().for_each(|sampler| growth::notice(sampler, bytes)));
}

/// From the watcher. A Python with mimalloc is 3.13 or later, whose allocators may be set from any thread.
pub fn wrap_mimalloc_if_growing(unexplained: u64, objects: u64) {
    if LARGEST.load(Relaxed) == usize::MAX {
        if MOST_ARENAS.fetch_max(objects, Relaxed) + MIB <= objects {
            LATEST_GROWTH.store(now().0, Relaxed);
        }
        if !IS_WRAPPED.load(Relaxed) && unexplained >= GROWTH.load(Relaxed) + UNEXPLAINED_BEFORE_WRAPPING {
            GROWTH.store(unexplained, Relaxed);
            LATEST_GROWTH.store(now().0, Relaxed);
            wrap();
        }
    }
}

fn api() -> Option<&'static Api> {
    if API.get().is_none() {
        let symbol = |name| loader::each_module(|module| module.symbol(name));
        // SAFETY: these are the signatures in every version.
        let api = symbol(c"PyMem_GetAllocator").zip(symbol(c"PyMem_SetAllocator")).map(|(get, set)| unsafe {
            Api {
                get: transmute::<usize, unsafe extern "C" fn(_, _)>(get),
                set: transmute::<usize, unsafe extern "C" fn(_, &_)>(set),
            }
        });
        _ = API.set(api);
    }
    API.get()?.as_ref()
}

fn installed(api: &Api) -> [Allocator; 2] {
    DOMAINS.map(|domain| {
        let mut allocator = HOOKS[0];
        // SAFETY: it only fills the structure in, and never with null functions.
        unsafe { (api.get)(domain, &mut allocator) };
        allocator
    })
}

/// The context stays null, so a thread that reads the table while it changes gets functions that work together.
fn wrap() {
    let Some(api) = api() else { return };
    let originals = installed(api);
    // tracemalloc would put back what it found, and so take the hooks away.
    IS_FOREIGN.store(originals.iter().any(|allocator| allocator.context != 0), Relaxed);
    if IS_FOREIGN.load(Relaxed) || IS_WRAPPED.swap(true, AcqRel) {
        return;
    }
    ARENAS_WHEN_WRAPPED.store(arenas(), Relaxed);
    IS_FREE_WRAPPED.store(LARGEST.load(Relaxed) == usize::MAX || allocators::is_hidden(), Relaxed);
    for (index, Allocator { malloc, calloc, realloc, free, .. }) in originals.into_iter().enumerate() {
        let functions = [malloc as usize, calloc as usize, realloc as usize, free as usize];
        ORIGINALS[index].iter().zip(functions).for_each(|(slot, function)| slot.store(function, Relaxed));
        let hooks = if IS_FREE_WRAPPED.load(Relaxed) { HOOKS[index] } else { Allocator { free, ..HOOKS[index] } };
        // SAFETY: the hooks pass every call on to the originals. Frees are watched before any sample is taken.
        unsafe {
            (api.set)(DOMAINS[index], &Allocator { malloc, calloc, ..hooks });
            (api.set)(DOMAINS[index], &hooks);
        }
    }
}

/// From a hook, so the GIL is held where there is one.
pub fn unwrap_if_settled(sampler: &Sampler) {
    if now().0.saturating_sub(LATEST_GROWTH.load(Relaxed)) < PATIENCE.load(Relaxed) {
        return;
    }
    let is_little = sampler.with_heap(|heap| heap.objects < WORTH_KEEPING.max(heap.live / 10)) == Some(true);
    let is_on_top =
        |api: &&Api| installed(api).iter().zip(HOOKS).all(|(now, hooks)| now.malloc as usize == hooks.malloc as usize);
    if let Some(api) = api().filter(|_| is_little).filter(is_on_top) {
        for (index, domain) in DOMAINS.into_iter().enumerate() {
            // SAFETY: these are the functions that were there before.
            unsafe { (api.set)(domain, &original(index)) };
        }
        sampler.with_heap(|heap| heap.forget_objects());
        PATIENCE.store(PATIENCE.load(Relaxed).saturating_mul(2), Relaxed);
        IS_WRAPPED.store(false, Relaxed);
    }
}

/// The parent's samples are gone.
pub fn in_child() {
    ARENAS_WHEN_WRAPPED.store(arenas(), Relaxed);
    MOST_ARENAS.store(arenas(), Relaxed);
}

#[inline(always)]
fn original(domain: usize) -> Allocator {
    let [malloc, calloc, realloc, free] = ORIGINALS[domain].map(|slot| slot.load(Relaxed));
    // SAFETY: `wrap` has stored each of these functions before any hook can be reached.
    unsafe { transmute::<[usize; 5], Allocator>([0, malloc, calloc, realloc, free]) }
}

static HOOKS: [Allocator; 2] = [memory::HOOKS, objects::HOOKS];

macro_rules! domain {
    ($name:ident, $index:literal) => {
        mod $name {
            use super::*;

            static MALLOC: AtomicUsize = AtomicUsize::new(0);
            static CALLOC: AtomicUsize = AtomicUsize::new(0);
            static REALLOC: AtomicUsize = AtomicUsize::new(0);
            static FREE: AtomicUsize = AtomicUsize::new(0);

            counting_objects!(malloc, MALLOC, sampled_malloc::<$index>);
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
    if Thread::own().objects.passes(bytes) { call() } else { sampled::<DOMAIN>(bytes, call) }
}

/// The count is of the sizes asked for, large ones too, so that the hooks need neither round nor compare.
#[cold]
#[inline(never)]
fn sampled<const DOMAIN: usize>(bytes: usize, call: impl FnOnce() -> usize) -> usize {
    let (weight, mut address) = (Thread::own().objects.weigh(bytes as u64, WIDTH.load(Relaxed)), call());
    if weight > 0 && address != 0 && bytes <= LARGEST.load(Relaxed) {
        let rounded = (bytes as u64).next_multiple_of(16);
        let weight = u128::from(weight) * u128::from(rounded) / bytes as u128;
        enter(0, || {
            if IS_FREE_WRAPPED.load(Relaxed) || move_to_the_heap(DOMAIN, &mut address, rounded as usize) {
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
        let (resized, counted) = Thread::own().heap.apart(|| (original(domain).realloc)(0, *address, bytes));
        if resized != 0 {
            *address = resized;
            IS_FOREIGN.fetch_or(counted < bytes as u64, Relaxed);
        }
        resized != 0 && !IS_FOREIGN.load(Relaxed)
    };
    !IS_FOREIGN.load(Relaxed) && resize(address, LARGEST_IN_AN_ARENA + 1) && resize(address, bytes)
}

extern "C" fn sampled_malloc<const DOMAIN: usize>(context: usize, bytes: usize) -> usize {
    sampled::<DOMAIN>(bytes, move || (original(DOMAIN).malloc)(context, bytes))
}

extern "C" fn calloc<const DOMAIN: usize>(context: usize, count: usize, size: usize) -> usize {
    counted::<DOMAIN>(count.saturating_mul(size), move || (original(DOMAIN).calloc)(context, count, size))
}

extern "C" fn realloc<const DOMAIN: usize>(context: usize, old: usize, bytes: usize) -> usize {
    if FILTER.may_hold(old) {
        return realloc_of_a_sample::<DOMAIN>(context, old, bytes);
    }
    counted::<DOMAIN>(bytes, move || (original(DOMAIN).realloc)(context, old, bytes))
}

/// Apart, so that the usual way saves no registers.
#[cold]
#[inline(never)]
extern "C" fn realloc_of_a_sample<const DOMAIN: usize>(context: usize, old: usize, bytes: usize) -> usize {
    freeing(old);
    counted::<DOMAIN>(bytes, move || (original(DOMAIN).realloc)(context, old, bytes))
}

extern "C" fn before_free(address: usize) {
    freeing(address);
}
