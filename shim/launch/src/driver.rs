//! The unsafe part of `whyoom doctor`.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;

/// The newest CUDA that the driver runs, such as 12040, or the loader's complaint. It does not initialise CUDA.
pub fn cuda_version() -> Result<c_int, String> {
    // SAFETY: the names are C strings, as is an error, and cuda.h gives the function this signature.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        let function = if library.is_null() { library } else { libc::dlsym(library, c"cuDriverGetVersion".as_ptr()) };
        if function.is_null() {
            let error = libc::dlerror();
            return Err(if error.is_null() { c"unknown" } else { CStr::from_ptr(error) }.to_string_lossy().into());
        }
        let mut version = 0;
        match transmute::<*mut c_void, extern "C" fn(&mut c_int) -> c_int>(function)(&mut version) {
            0 => Ok(version),
            status => Err(format!("cuDriverGetVersion gave error {status}")),
        }
    }
}
