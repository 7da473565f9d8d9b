//! Finds the function that a linked call would have reached without the shim.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::dlerror::keeping_dlerror;
use super::modules::each_module;
use super::{real, unloads};
use crate::arch::Entry;
use crate::hook::{self, By, Hook, Kind, SLOTS};
use crate::unnoticed::Errno;

const RUNTIME_VERSIONS: [&CStr; 3] = [c"libcudart.so.13", c"libcudart.so.12", c"libcudart.so.11.0"];

/// `cudaErrorSymbolNotFound`, which is `CUDA_ERROR_NOT_FOUND` too.
const NOT_FOUND: c_int = 500;

/// The slot that each call site is bound to, with no lock: an entry is `return address * SLOTS + slot`.
#[repr(C)]
pub struct Bindings {
    all: [AtomicUsize; 64],
    /// Copies of the first to be made, which are most often all. They share a cache line with the first slots.
    earliest: [AtomicUsize; 4],
}

impl Bindings {
    pub const fn new() -> Self {
        Bindings { all: [const { AtomicUsize::new(0) }; 64], earliest: [const { AtomicUsize::new(0) }; 4] }
    }

    fn places(&self, caller: usize) -> impl Iterator<Item = &AtomicUsize> {
        let first = caller.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58;
        (first..first + 8).map(|index| &self.all[index % 64])
    }

    fn set(&self, caller: usize, slot: usize) {
        let is_vacant = |place: &&AtomicUsize| place.load(Acquire) == 0;
        let place = self.places(caller).find(is_vacant).or(self.places(caller).next());
        for place in place.into_iter().chain(self.earliest.iter().find(is_vacant)) {
            place.store(caller * SLOTS + slot, Release);
        }
    }

    pub fn clear(&self) {
        let places = self.all.iter().chain(&self.earliest);
        places.filter(|place| place.load(Acquire) != 0).for_each(|place| place.store(0, Release));
    }
}

#[inline(always)]
fn slot_among<'a>(places: impl Iterator<Item = &'a AtomicUsize>, caller: usize) -> Option<usize> {
    places.map(|place| place.load(Acquire)).find(|entry| entry / SLOTS == caller).map(|entry| entry % SLOTS)
}

/// Chooses where a call of one of the exports goes on to.
#[inline(always)]
pub fn bind(hook: &'static Hook, entry: &Entry) -> usize {
    let caller = match hook.kind {
        // SAFETY: the first argument of a virtual method is its object, which begins with its vtable.
        Kind::Wrapper(_, By::Object) => unsafe { *(entry.arguments[0] as *const usize) },
        _ => entry.return_address,
    };
    let slot = slot_among(hook.state.bindings.earliest.iter(), call_site(hook, caller));
    let slot = slot.map_or_else(|| search(hook, caller), Ok);
    match hook.kind {
        Kind::Wrapper(wrapper, _) => slot.map_or_else(|unwrapped| unwrapped, wrapper),
        Kind::Observer(observe) => {
            observe(entry);
            slot.map_or_else(|unwrapped| unwrapped, |slot| hook.target(slot))
        }
    }
}

/// PyTorch calls the observed functions from thousands of places, and a process has one PyTorch. So callers within the
/// same 64 MiB share a binding.
fn call_site(hook: &Hook, caller: usize) -> usize {
    if matches!(hook.kind, Kind::Observer(_)) { caller | ((64 << 20) - 1) } else { caller }
}

#[inline(never)]
fn search(hook: &Hook, caller: usize) -> Result<usize, usize> {
    let site = call_site(hook, caller);
    slot_among(hook.state.bindings.places(site), site).map_or_else(|| bind_first(hook, caller), Ok)
}

/// The error is a function to go to directly.
#[cold]
#[inline(never)]
fn bind_first(hook: &Hook, caller: usize) -> Result<usize, usize> {
    extern "C" fn missing() -> c_int {
        NOT_FOUND
    }
    let _errno = Errno::keep();
    // After a tail call, or a call through a pointer, the return address is in a module that knows nothing of CUDA.
    let real = keeping_dlerror(|| in_scope(hook.name, Some(caller))).or_else(|| anywhere_after_us(hook.name));
    let real = real.ok_or(missing as *const () as usize)?;
    let slot = hook.slot_for(real).ok_or(real)?;
    hook.state.bindings.set(call_site(hook, caller), slot);
    Ok(slot)
}

/// The definition after ours in the global scope, or else among the caller's own dependencies, where a library that was
/// loaded with RTLD_LOCAL has it.
pub fn in_scope(name: &CStr, caller: Option<usize>) -> Option<usize> {
    let global = real::symbol(libc::RTLD_NEXT, name);
    let Some((caller, handle)) = caller.and_then(|caller| Some((caller, Handle::of(caller)?))) else { return global };
    // A preload that comes before this one finds itself, and to call it would never end.
    let local = real::symbol(handle.0, name).filter(|&local| position(local) > our_position());
    let (Some(global), Some(local)) = (global, local) else { return global.or(local) };
    // A runtime in the global scope is not this caller's if it has another version, or if it came after the caller had
    // been bound. Anything else there, such as another preload, is.
    let is_foreign =
        |version| Some(version) != runtime_version(handle.0, name, local) || position(global) > position(caller);
    Some(if runtime_version(libc::RTLD_NEXT, name, global).is_some_and(is_foreign) { local } else { global })
}

fn anywhere_after_us(name: &CStr) -> Option<usize> {
    let ours = our_position()?;
    each_module(|module| if module.position > ours { module.symbol(name) } else { None })
}

pub fn position(address: usize) -> Option<usize> {
    each_module(|module| module.contains(address).then_some(module.position))
}

pub fn our_position() -> Option<usize> {
    each_module(|module| module.is_ours().then_some(module.position))
}

fn runtime_version(handle: *mut c_void, name: &CStr, address: usize) -> Option<&'static CStr> {
    // SAFETY: the handle is open or a pseudo-handle, and both names are C strings.
    let with_version = |version: &CStr| unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) } as usize;
    RUNTIME_VERSIONS.into_iter().find(|version| with_version(version) == address)
}

/// Empty for the executable.
pub fn path_of(address: usize) -> Option<CString> {
    each_module(|module| module.contains(address).then(|| module.path().to_owned()))
}

struct Handle(*mut c_void);

impl Handle {
    /// `None` for the executable, whose scope is the global one.
    fn of(address: usize) -> Option<Handle> {
        let path = path_of(address).filter(|path| !path.is_empty())?;
        // SAFETY: with RTLD_NOLOAD this only counts one more user of a library whose code is running.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!handle.is_null()).then(|| Handle(handle))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it was opened in `of`.
        unsafe { real::next_dlclose()(self.0) };
    }
}

// SAFETY: taking over the name is the aim, and the signature is glibc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the job's own call, passed on. Unlike `dlopen` and `dlsym`, it does not care who calls it.
    let status = unloads::closing(|| unsafe { real::next_dlclose()(handle) });
    let _errno = Errno::keep();
    hook::all().for_each(Hook::forget_unloaded);
    status
}
