//! The functions of the loader and the C library that this library hides behind its own exports.
//!
//! They are found with no call to anything, since a sanitizer or an allocator may need `dlsym` to start.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::elf::{self, Dynamic};

#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const Dynamic,
    next: *const LinkMap,
}

#[repr(C)]
struct Debug {
    version: c_int,
    first: *const LinkMap,
}

// SAFETY: <link.h> declares both, and these are the public starts of its structures.
unsafe extern "C" {
    static _r_debug: Debug;
    static _DYNAMIC: Dynamic;
}

/// The first definition after ours, which may be another preload's. With `of_glibc`, glibc's own.
fn find(cache: &AtomicUsize, name: &CStr, of_glibc: bool) -> usize {
    if cache.load(Relaxed) == 0 {
        // SAFETY: the search ends at glibc, and the entries up to there are the start-up modules, which never change.
        let found = unsafe {
            let modules = || std::iter::successors(_r_debug.first.as_ref(), |module| module.next.as_ref());
            let lookup = |module: &LinkMap, name| elf::lookup(module.base, module.dynamic, name);
            let is_ours = |module: &&LinkMap| module.dynamic == &raw const _DYNAMIC;
            let is_glibc = |module: &&LinkMap| lookup(module, c"dladdr1").is_some();
            let after_ours = modules().skip_while(|module| !is_ours(module)).skip(1);
            let next =
                after_ours.filter(|module| !of_glibc || is_glibc(module)).find_map(|module| lookup(module, name));
            // glibc comes before this library where that was loaded by `dlopen`.
            next.or_else(|| modules().filter(is_glibc).find_map(|module| lookup(module, name)))
        };
        cache.store(found.unwrap_or_else(|| std::process::abort()), Relaxed);
    }
    cache.load(Relaxed)
}

/// The modules from this one on. The entries up to glibc's are the start-up modules, which never change.
fn from_ours() -> impl Iterator<Item = &'static LinkMap> {
    // SAFETY: the loader's list, which the callers follow no further than glibc.
    let modules = unsafe { std::iter::successors(_r_debug.first.as_ref(), |module| module.next.as_ref()) };
    modules.skip_while(|module| module.dynamic != &raw const _DYNAMIC)
}

pub fn own_base() -> usize {
    from_ours().next().map_or(0, |module| module.base)
}

/// Whether the `malloc` that comes after this library's is a sanitizer's.
pub fn has_sanitizer() -> bool {
    // SAFETY: the module is loaded.
    let defines = |module: &LinkMap, name| unsafe { elf::lookup(module.base, module.dynamic, name) }.is_some();
    let allocator = from_ours().skip(1).find(|module| defines(module, c"malloc"));
    allocator.is_some_and(|module| defines(module, c"__sanitizer_get_allocated_size"))
}

/// The definition that comes after one of this library's exports.
#[repr(C)]
pub struct Next {
    /// First, where the hooks in assembly call through it.
    target: AtomicPtr<()>,
    pub name: &'static CStr,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Next {
        Next::starting_at(name, std::ptr::null_mut())
    }

    /// For a hook that does not test for null. `first` calls `find`.
    pub const fn starting_at(name: &'static CStr, first: *mut ()) -> Next {
        Next { target: AtomicPtr::new(first), name }
    }

    pub fn set(&self, address: usize) {
        self.target.store(address as *mut (), Relaxed);
    }

    #[cold]
    fn look_up(&self) -> usize {
        let address = find(&AtomicUsize::new(0), self.name, false);
        self.set(address);
        address
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        match self.target.load(Relaxed) as usize {
            0 => self.look_up(),
            address => address,
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to this function.
    #[inline(always)]
    pub unsafe fn get<F>(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }

    /// # Safety
    /// As for `get`.
    pub unsafe fn find<F>(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.look_up()) }
    }
}

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

macro_rules! real {
    ($($function:ident: $type:ty = $name:literal, of_glibc: $of_glibc:literal;)*) => {$(
        pub fn $function() -> $type {
            static CACHE: AtomicUsize = AtomicUsize::new(0);
            // SAFETY: <dlfcn.h> gives this name this type.
            unsafe { std::mem::transmute::<usize, $type>(find(&CACHE, $name, $of_glibc)) }
        }
    )*};
}

real! {
    next_dlsym: Dlsym = c"dlsym", of_glibc: false;
    glibc_dlsym: Dlsym = c"dlsym", of_glibc: true;
    next_dlerror: unsafe extern "C" fn() -> *mut c_char = c"dlerror", of_glibc: false;
    next_dlclose: unsafe extern "C" fn(*mut c_void) -> c_int = c"dlclose", of_glibc: false;
}

/// `dlsym` as this library would see it with no hook in the way.
pub fn symbol(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the callers pass a pseudo-handle or one that is open.
    let address = unsafe { glibc_dlsym()(handle, name.as_ptr()) };
    // Keeps this from becoming a tail call, which would make RTLD_NEXT relative to some other caller.
    Some(std::hint::black_box(address) as usize).filter(|&address| address != 0)
}
