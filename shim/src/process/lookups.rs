//! `dlsym` and `dlclose`. A name that is not hooked goes on by a jump, since RTLD_NEXT and RTLD_DEFAULT depend on who calls.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use super::parts;
use crate::base::arch::Entry;
use crate::base::errno::Errno;
use crate::loader::{self, Hook, dlerror, in_scope, is_ours, our_position, path_of, position, real};
use crate::python::cells;

static NO_DATA: () = ();
export!(dlsym, choose, NO_DATA);

extern "C" fn choose(_: &'static (), entry: &Entry) -> usize {
    let (handle, name) = (entry.arguments[0] as *mut c_void, entry.arguments[1] as *const c_char);
    // SAFETY: `dlsym` takes a C string.
    if ![libc::RTLD_NEXT, libc::RTLD_DEFAULT].contains(&handle) && unsafe { starts_with(name, b"PyInit_") } {
        return extension as *const () as usize;
    }
    // SAFETY: as above.
    let Some(hook) = (unsafe { hook_named(name) }) else { return real::next_dlsym() as usize };
    let _errno = Errno::keep();
    let caller = entry.return_address;
    let goes_on = match handle {
        libc::RTLD_NEXT if position(caller).is_none_or(|caller| Some(caller) >= our_position()) => true,
        libc::RTLD_NEXT => in_scope(hook.name, None).is_some() || is_defined_between(caller, hook),
        libc::RTLD_DEFAULT => in_scope(hook.name, Some(caller)).is_some() || is_defined_before_us(hook),
        _ => return in_library as *const () as usize,
    };
    // The lookup may then find our export, which binds when it is called.
    if goes_on {
        return real::next_dlsym() as usize;
    }
    refuse(&path_of(caller).unwrap_or_default(), hook.name);
    nothing as *const () as usize
}

/// It makes no call at all, not even of `strlen`: a sanitizer may be looking that up.
///
/// # Safety
/// `name` is null or a C string.
unsafe fn starts_with(name: *const c_char, start: &[u8]) -> bool {
    // SAFETY: a byte is read only after one that is not the NUL.
    !name.is_null() && start.iter().enumerate().all(|(index, &byte)| unsafe { *name.add(index) } as u8 == byte)
}

/// # Safety
/// `name` is null or a C string.
unsafe fn hook_named(name: *const c_char) -> Option<&'static Hook> {
    // SAFETY: the caller's promise.
    if ![&b"cu"[..], b"_Z", b"TF", b"GetPjrt"].iter().any(|start| unsafe { starts_with(name, start) }) {
        return None;
    }
    // SAFETY: it is not null.
    let name = unsafe { CStr::from_ptr(name) };
    parts::all_hooks().find(|hook| hook.name == name)
}

fn is_defined_before_us(hook: &Hook) -> bool {
    real::symbol(libc::RTLD_DEFAULT, hook.name).is_some_and(|address| !is_ours(address))
}

fn is_defined_between(caller: usize, hook: &Hook) -> bool {
    let between = position(caller).unwrap_or(0) + 1..our_position().unwrap_or(0);
    loader::each_module(|module| between.contains(&module.position).then(|| module.symbol(hook.name))?).is_some()
}

unsafe extern "C" fn in_library(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: the job's own call, passed on. With a real handle it does not matter who calls.
    let (found, hook) = unsafe { (real::next_dlsym()(handle, name) as usize, hook_named(name)) };
    let Some(hook) = hook.filter(|_| found != 0) else { return found };
    let _errno = Errno::keep();
    if !is_ours(found) {
        return hook.wrap(found);
    }
    // The handle is the executable's, which stands for the global scope, or another preload has asked us.
    in_scope(hook.name, None).map(|real| hook.wrap(real)).unwrap_or_else(|| {
        refuse(c"", hook.name);
        0
    })
}

/// Python's lookup of the function that starts an extension module.
unsafe extern "C" fn extension(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: as in `in_library`, and the name is a C string.
    let (found, name) = unsafe { (real::next_dlsym()(handle, name) as usize, CStr::from_ptr(name)) };
    if found != 0 {
        parts::PARTS.iter().for_each(|part| part.on_import(name, found));
        cells::follow();
    }
    found
}

extern "C" fn nothing() -> usize {
    0
}

/// Leaves the error that glibc would have. An export of ours must not make CUDA seem to be there.
fn refuse(module: &CStr, name: &CStr) {
    // SAFETY: glibc defines this, and sets it to `argv[0]` before any constructor runs.
    unsafe extern "C" {
        static program_invocation_name: *const c_char;
    }
    // SAFETY: it is a C string for the life of the process.
    let module = if module.is_empty() { unsafe { CStr::from_ptr(program_invocation_name) } } else { module };
    let text = [module.to_bytes(), b": undefined symbol: ", name.to_bytes()].concat();
    dlerror::plant(CString::new(text).unwrap_or_default());
}

// SAFETY: taking over the name is the aim, and the signature is glibc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the job's own call, passed on. Unlike `dlopen` and `dlsym`, it does not care who calls it.
    let status = loader::closing(|| unsafe { real::next_dlclose()(handle) });
    let _errno = Errno::keep();
    parts::all_hooks().for_each(Hook::forget_unloaded);
    status
}
