//! The calls by which a job puts another file in the place of its stderr.

use std::ffi::{c_char, c_int};

use crate::base::arch::Entry;
use crate::base::stderr::redirected_to;
use crate::loader::real::Next;

extern "C" fn before_dup(next: &'static Next, entry: &Entry) -> usize {
    if entry.arguments[1] as c_int == libc::STDERR_FILENO {
        redirected_to(entry.arguments[0] as c_int);
    }
    next.address()
}

before!(before_dup: dup2 dup3);

macro_rules! reopening {
    ($($name:ident)*) => {$(
        // SAFETY: taking over the name is the aim, and the signature is glibc's.
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(path: *const c_char, mode: *const c_char, stream: *mut libc::FILE) -> *mut libc::FILE {
            static NEXT: Next = Next::new(crate::loader::c_name(concat!(stringify!($name), "\0")));
            // SAFETY: the job's own call, passed on. What it returns is an open stream, or null.
            unsafe {
                let stream = NEXT.get::<unsafe extern "C-unwind" fn(_, _, _) -> *mut libc::FILE>()(path, mode, stream);
                if !stream.is_null() && libc::fileno(stream) == libc::STDERR_FILENO {
                    redirected_to(libc::STDERR_FILENO);
                }
                stream
            }
        }
    )*};
}

reopening!(freopen freopen64);
