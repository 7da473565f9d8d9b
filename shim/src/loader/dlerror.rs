//! Keeps the job's `dlerror` as it would be without the shim.
//!
//! Every `dl*` call clears the thread's pending error, and nothing can set one to a given text. So the shim leaves a
//! failure of its own pending, and swaps the text when the job asks. Whatever the job does in between clears or replaces
//! that failure just as it would have the true one.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use super::real;
use crate::base::fork;

const MARKER: &CStr = c"whyoom: an error of the job's is pending";

per_thread! {
    /// From `CString::into_raw`.
    static TEXT: *mut c_char = ptr::null_mut();
}

// SAFETY: taking over the name is the aim, and the signature is glibc's.
#[unsafe(no_mangle)]
extern "C" fn dlerror() -> *mut c_char {
    pending()
}

fn pending() -> *mut c_char {
    // SAFETY: `dlerror` has no preconditions.
    let error = unsafe { real::next_dlerror()() };
    // SAFETY: where it is not null, it is a C string until the next `dl*` call.
    let is_marker = || unsafe { CStr::from_ptr(error) }.to_bytes().ends_with(MARKER.to_bytes());
    if !error.is_null() && !TEXT.get().is_null() && is_marker() { TEXT.get() } else { error }
}

/// Makes `text` the thread's pending error.
pub fn plant(text: CString) {
    let old = TEXT.replace(text.into_raw());
    if !old.is_null() {
        // SAFETY: it came from `into_raw`, and the job may use it only until its next `dl*` call.
        drop(unsafe { CString::from_raw(old) });
    }
    real::symbol(libc::RTLD_NEXT, MARKER);
}

/// For work that calls `dl*` on the shim's own account.
pub fn keeping_dlerror<T>(work: impl FnOnce() -> T) -> T {
    let _no_fork = fork::hold_off();
    let error = pending();
    // SAFETY: as in `pending`.
    let kept = (!error.is_null()).then(|| unsafe { CStr::from_ptr(error) }.to_owned());
    let result = work();
    match kept {
        Some(text) => plant(text),
        None => _ = pending(),
    }
    result
}
