//! Finds the function that a linked call would have reached without the shim.

use std::ffi::{CStr, CString, c_int, c_void};

use super::bindings::slot_among;
use super::dlerror::keeping_dlerror;
use super::hook::{By, Hook, Kind};
use super::modules::each_module;
use super::real;
use crate::base::arch::Entry;
use crate::base::errno::Errno;

const RUNTIME_VERSIONS: [&CStr; 3] = [c"libcudart.so.13", c"libcudart.so.12", c"libcudart.so.11.0"];

/// `cudaErrorSymbolNotFound`, which is `CUDA_ERROR_NOT_FOUND` too.
const NOT_FOUND: c_int = 500;

/// Chooses where a call of one of the exports goes on to.
#[inline(always)]
pub fn bind(hook: &'static Hook, entry: &Entry) -> usize {
    let caller = match hook.kind {
        // SAFETY: the first argument of a virtual method is its object, which begins with its vtable.
        Kind::Wrapper(_, By::Object) => unsafe { *(entry.arguments[0] as *const usize) },
        Kind::Wrapper(..) => entry.return_address,
        Kind::Observer(observe) => {
            observe(entry);
            entry.return_address
        }
    };
    match slot_among(hook.state.bindings.earliest.iter(), call_site(hook, caller)) {
        Some(slot) => destination(hook, slot),
        None => search(hook, caller),
    }
}

#[inline(always)]
fn destination(hook: &Hook, slot: usize) -> usize {
    match hook.kind {
        Kind::Wrapper(wrapper, _) => wrapper(slot),
        Kind::Observer(_) => hook.target(slot),
    }
}

/// PyTorch calls the observed functions from thousands of places, and a process has one PyTorch. So callers within the
/// same 64 MiB share a binding.
fn call_site(hook: &Hook, caller: usize) -> usize {
    if matches!(hook.kind, Kind::Observer(_)) { caller | ((64 << 20) - 1) } else { caller }
}

#[inline(never)]
extern "C" fn search(hook: &Hook, caller: usize) -> usize {
    let site = call_site(hook, caller);
    let slot = slot_among(hook.state.bindings.places(site), site).map_or_else(|| bind_first(hook, caller), Ok);
    slot.map_or_else(|unwrapped| unwrapped, |slot| destination(hook, slot))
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
