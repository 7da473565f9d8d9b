//! The functions that are put in front of CPython's allocator.
//!
//! Its `free` is left alone where it can be: a sample is moved out of its arena into `malloc`'s heap, whose frees are seen.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use whyoom_report::Source;

use crate::host::thread::Thread;
use crate::host::{FILTER, WIDTH, allocators, enter, freeing, record};
use crate::loader;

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
static IS_FREE_WRAPPED: AtomicBool = AtomicBool::new(false);
static IS_FOREIGN: AtomicBool = AtomicBool::new(false);

pub fn note_mimalloc() {
    LARGEST.store(usize::MAX, Relaxed);
}

pub fn has_mimalloc() -> bool {
    LARGEST.load(Relaxed) == usize::MAX
}

/// Whether the allocator has turned out to be one whose objects cannot be followed.
pub fn is_foreign() -> bool {
    IS_FOREIGN.load(Relaxed)
}

/// Whether the ends of the samples would be missed without these hooks.
pub fn is_free_wrapped() -> bool {
    IS_FREE_WRAPPED.load(Relaxed)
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

/// Only one thread at a time may call it. Returns whether the hooks are in.
///
/// The context stays null, so a thread that reads the table while it changes gets functions that work together.
pub fn put_in() -> bool {
    let Some(api) = api() else { return false };
    let originals = installed(api);
    // tracemalloc would put back what it found, and so take the hooks away.
    IS_FOREIGN.store(originals.iter().any(|allocator| allocator.context != 0), Relaxed);
    if is_foreign() {
        return false;
    }
    IS_FREE_WRAPPED.store(has_mimalloc() || allocators::is_hidden(), Relaxed);
    for (index, Allocator { malloc, calloc, realloc, free, .. }) in originals.into_iter().enumerate() {
        let functions = [malloc as usize, calloc as usize, realloc as usize, free as usize];
        ORIGINALS[index].iter().zip(functions).for_each(|(slot, function)| slot.store(function, Relaxed));
        let hooks = if is_free_wrapped() { HOOKS[index] } else { Allocator { free, ..HOOKS[index] } };
        // SAFETY: the hooks pass every call on to the originals. Frees are watched before any sample is taken.
        unsafe {
            (api.set)(DOMAINS[index], &Allocator { malloc, calloc, ..hooks });
            (api.set)(DOMAINS[index], &hooks);
        }
    }
    true
}

/// Returns whether they were on top, and so are out.
pub fn take_out() -> bool {
    let is_on_top =
        |api: &&Api| installed(api).iter().zip(HOOKS).all(|(now, hooks)| now.malloc as usize == hooks.malloc as usize);
    let Some(api) = api().filter(is_on_top) else { return false };
    for (index, domain) in DOMAINS.into_iter().enumerate() {
        // SAFETY: these are the functions that were there before.
        unsafe { (api.set)(domain, &original(index)) };
    }
    true
}

#[inline(always)]
fn original(domain: usize) -> Allocator {
    let [malloc, calloc, realloc, free] = ORIGINALS[domain].map(|slot| slot.load(Relaxed));
    // SAFETY: `put_in` has stored each of these functions before any hook can be reached.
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
        let (resized, counted) = Thread::own().heap.apart(|| (original(domain).realloc)(0, *address, bytes));
        if resized != 0 {
            *address = resized;
            IS_FOREIGN.fetch_or(counted < bytes as u64, Relaxed);
        }
        resized != 0 && !is_foreign()
    };
    !is_foreign() && resize(address, LARGEST_IN_AN_ARENA + 1) && resize(address, bytes)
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
