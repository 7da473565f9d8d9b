//! Keeps the job's `errno`.

use std::ffi::c_int;
use std::ptr;

/// Puts `errno` back when it is dropped.
pub struct Errno(*mut c_int, c_int);

per_thread! {
    /// Spares each hook a call into the C library.
    static ERRNO: *mut c_int = ptr::null_mut();
}

impl Errno {
    #[inline]
    pub fn keep() -> Errno {
        // SAFETY: glibc gives the address of this thread's `errno`, which never moves.
        unsafe {
            if ERRNO.get().is_null() {
                ERRNO.set(libc::__errno_location());
            }
            Errno(ERRNO.get(), *ERRNO.get())
        }
    }
}

impl Drop for Errno {
    fn drop(&mut self) {
        // SAFETY: the raw pointer keeps this on the thread whose `errno` it is.
        unsafe { *self.0 = self.1 };
    }
}
