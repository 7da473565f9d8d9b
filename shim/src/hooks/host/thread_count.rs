//! Python 3.12 and later warn when a process with a second thread forks, and count the threads in `/proc/self/stat` just
//! after the fork. The watcher's are left out of that count. To end them first would make the fork wait for the disk.

use std::ffi::{CStr, c_char};
use std::ptr;

use whyoom_explain::probes::procfs::{self, Stat};

use super::callers;
use super::sampler::SAMPLER;
use crate::base::arch::Entry;
use crate::base::guard;
use crate::base::safe_io::SafeIo;
use crate::loader::real::Next;

const STAT: &CStr = c"/proc/self/stat";
static FOPEN: Next = Next::new(c"fopen");

before!(before_open: fopen fopen64);

extern "C" fn before_open(next: &'static Next, entry: &Entry) -> usize {
    let path = entry.arguments[0] as *const c_char;
    // SAFETY: `fopen` takes a C string.
    let is_counting =
        callers::is_python(entry.return_address) && !path.is_null() && unsafe { CStr::from_ptr(path) } == STAT;
    if is_counting { without_the_watchers as *const () as usize } else { next.address() }
}

extern "C" fn without_the_watchers(path: *const c_char, mode: *const c_char) -> *mut libc::FILE {
    let text = guard::protect(|| {
        let (threads, _safe) = (SAMPLER.get()?.watcher.threads(), SafeIo::begin());
        Stat::with_fewer_threads(&procfs::read(STAT.to_str().ok()?)?, threads)
    });
    // SAFETY: the job's own call is passed on. Or else the stream has a buffer of its own, with room for the text.
    unsafe {
        let Some(text) = text.flatten() else {
            return FOPEN.get::<unsafe extern "C" fn(_, _) -> *mut libc::FILE>()(path, mode);
        };
        let stream = libc::fmemopen(ptr::null_mut(), text.len() + 1, c"w+".as_ptr());
        if !stream.is_null() {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
            libc::rewind(stream);
        }
        stream
    }
}
