//! `dl_iterate_phdr`. Its callbacks run under a lock of the loader's, which a `dlopen` on another thread may be waiting for
//! while it holds the loader's other locks. The shim must then not wait for those.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::dl_phdr_info;

use super::real::{self, Next};

pub(super) type Callback = unsafe extern "C-unwind" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;

static NEXT: Next = Next::new(c"dl_iterate_phdr");
static IS_STARTING: AtomicBool = AtomicBool::new(true);

per_thread! {
    static IS_LISTING: bool = false;
}

/// Whether this thread is inside a callback of the job's.
pub fn is_listing() -> bool {
    IS_LISTING.get()
}

pub fn on_load() {
    IS_STARTING.store(false, Relaxed);
}

pub fn leave_listing() {
    IS_LISTING.set(false);
}

/// # Safety
/// As for `dl_iterate_phdr`.
pub unsafe fn list(callback: Callback, data: *mut c_void) -> c_int {
    // SAFETY: the caller's promise, and this is the function's signature.
    unsafe { NEXT.get::<unsafe extern "C-unwind" fn(Callback, *mut c_void) -> c_int>()(callback, data) }
}

// SAFETY: taking over the name is the aim, and the signature is glibc's.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dl_iterate_phdr(callback: Callback, data: *mut c_void) -> c_int {
    struct Leave(bool);
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_LISTING.set(self.0);
        }
    }
    let _outer = Leave(IS_LISTING.replace(true));
    // SAFETY: the job's own call, passed on. `without_us` gets its pair back.
    unsafe {
        match IS_STARTING.load(Relaxed) && real::has_sanitizer() {
            true => list(without_us, (&mut (callback, data) as *mut (Callback, *mut c_void)).cast()),
            false => list(callback, data),
        }
    }
}

/// AddressSanitizer ends the program as it starts, unless it finds itself first in this list. It wants to get every call of
/// `malloc`, and it does.
unsafe extern "C-unwind" fn without_us(module: *mut dl_phdr_info, bytes: usize, job: *mut c_void) -> c_int {
    // SAFETY: `dl_iterate_phdr` passes the pair, and the module is valid during the call.
    unsafe {
        let (callback, data) = *job.cast::<(Callback, *mut c_void)>();
        if (*module).dlpi_addr as usize == real::own_base() { 0 } else { callback(module, bytes, data) }
    }
}
