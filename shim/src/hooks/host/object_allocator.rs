//! Puts hooks in front of CPython's allocator, and takes them out.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::allocator;
use crate::loader;

pub const LARGEST_IN_AN_ARENA: usize = 512;

/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`.
const DOMAINS: [c_int; 2] = [1, 2];

/// `PyMemAllocatorEx`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Allocator {
    pub(super) context: usize,
    pub(super) malloc: extern "C" fn(usize, usize) -> usize,
    pub(super) calloc: extern "C" fn(usize, usize, usize) -> usize,
    pub(super) realloc: extern "C" fn(usize, usize, usize) -> usize,
    pub(super) free: extern "C" fn(usize, usize),
}

struct Api {
    get: unsafe extern "C" fn(c_int, *mut Allocator),
    set: unsafe extern "C" fn(c_int, &Allocator),
}

/// What is known of this Python's allocator.
pub struct Pythons {
    api: OnceLock<Option<Api>>,
    offered: OnceLock<&'static Hooks>,
    /// Anything larger goes on to `malloc`, and is counted there. mimalloc keeps every size to itself.
    pub largest: AtomicUsize,
    is_free_wrapped: AtomicBool,
    pub is_foreign: AtomicBool,
}

pub static PYTHONS: Pythons = Pythons {
    api: OnceLock::new(),
    offered: OnceLock::new(),
    largest: AtomicUsize::new(LARGEST_IN_AN_ARENA),
    is_free_wrapped: AtomicBool::new(false),
    is_foreign: AtomicBool::new(false),
};

/// What `put_in` installs, for each domain.
pub struct Hooks {
    pub functions: [Allocator; 2],
    /// Where the hooks find the four functions that they stand before.
    pub originals: [[&'static AtomicUsize; 4]; 2],
}

/// At load. The hooks themselves lie above this, since they take samples.
pub fn offer(hooks: &'static Hooks) {
    _ = PYTHONS.offered.set(hooks);
}

pub fn note_mimalloc() {
    PYTHONS.largest.store(usize::MAX, Relaxed);
}

pub fn has_mimalloc() -> bool {
    PYTHONS.largest.load(Relaxed) == usize::MAX
}

/// Whether the allocator has turned out to be one whose objects cannot be followed.
pub fn is_foreign() -> bool {
    PYTHONS.is_foreign.load(Relaxed)
}

/// Whether the ends of the samples would be missed without these hooks.
pub fn is_free_wrapped() -> bool {
    PYTHONS.is_free_wrapped.load(Relaxed)
}

fn api() -> Option<&'static Api> {
    if PYTHONS.api.get().is_none() {
        let symbol = |name| loader::each_module(|module| module.symbol(name));
        // SAFETY: these are the signatures in every version.
        let api = symbol(c"PyMem_GetAllocator").zip(symbol(c"PyMem_SetAllocator")).map(|(get, set)| unsafe {
            Api {
                get: transmute::<usize, unsafe extern "C" fn(_, _)>(get),
                set: transmute::<usize, unsafe extern "C" fn(_, &_)>(set),
            }
        });
        _ = PYTHONS.api.set(api);
    }
    PYTHONS.api.get()?.as_ref()
}

fn installed(api: &Api, hooks: &Hooks) -> [Allocator; 2] {
    DOMAINS.map(|domain| {
        let mut allocator = hooks.functions[0];
        // SAFETY: it only fills the structure in, and never with null functions.
        unsafe { (api.get)(domain, &mut allocator) };
        allocator
    })
}

/// Only one thread at a time may call it. Returns whether the hooks are in.
///
/// The context stays null, so a thread that reads the table while it changes gets functions that work together.
pub fn put_in() -> bool {
    let Some((api, all)) = api().zip(PYTHONS.offered.get()) else { return false };
    let originals = installed(api, all);
    // tracemalloc would put back what it found, and so take the hooks away.
    PYTHONS.is_foreign.store(originals.iter().any(|allocator| allocator.context != 0), Relaxed);
    if is_foreign() {
        return false;
    }
    PYTHONS.is_free_wrapped.store(has_mimalloc() || allocator::is_hidden(), Relaxed);
    for (index, Allocator { malloc, calloc, realloc, free, .. }) in originals.into_iter().enumerate() {
        let functions = [malloc as usize, calloc as usize, realloc as usize, free as usize];
        all.originals[index].iter().zip(functions).for_each(|(slot, function)| slot.store(function, Relaxed));
        let hooks = if is_free_wrapped() { all.functions[index] } else { Allocator { free, ..all.functions[index] } };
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
    let Some(all) = PYTHONS.offered.get() else { return false };
    let is_on_top = |api: &&Api| {
        installed(api, all).iter().zip(all.functions).all(|(now, hooks)| now.malloc as usize == hooks.malloc as usize)
    };
    let Some(api) = api().filter(is_on_top) else { return false };
    for (index, domain) in DOMAINS.into_iter().enumerate() {
        // SAFETY: these are the functions that were there before.
        unsafe { (api.set)(domain, &all.original(index)) };
    }
    true
}

impl Hooks {
    #[inline(always)]
    pub fn original(&self, domain: usize) -> Allocator {
        let [malloc, calloc, realloc, free] = self.originals[domain].map(|slot| slot.load(Relaxed));
        // SAFETY: `put_in` has stored each of these functions before any hook can be reached.
        unsafe { transmute::<[usize; 5], Allocator>([0, malloc, calloc, realloc, free]) }
    }
}
