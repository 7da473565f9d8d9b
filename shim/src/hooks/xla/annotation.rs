//! The name of the op that a thread is running, which TensorFlow keeps for its profiler whether or not that is on.
//!
//! The structure has had two layouts under one name. It is trusted only once it has been read through the kernel, and
//! has a name and a `std::function` where one of them says.

use std::ffi::{CStr, c_char};
use std::mem::transmute;
use std::sync::OnceLock;

use whyoom_explain::probes::own_memory::OwnMemory;

use crate::base::safe_io::SafeIo;
use crate::loader;

const GETTER: &CStr = c"_ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv";
const LONGEST_NAME: usize = 4096;

#[derive(Clone, Copy)]
enum Layout {
    /// A C string, and the function at 32.
    Pointer,
    /// A length and a pointer, and the function at 48.
    View,
}

type Getter = extern "C" fn() -> *const [usize; 2];

/// Where this release of TensorFlow keeps the running op's name.
struct Found {
    getter: OnceLock<Option<Getter>>,
    layout: OnceLock<Option<Layout>>,
}

static FOUND: Found = Found { getter: OnceLock::new(), layout: OnceLock::new() };

pub fn is_unknown() -> bool {
    matches!(FOUND.getter.get(), Some(None)) || matches!(FOUND.layout.get(), Some(None))
}

/// The name is empty where there is none.
pub fn with_op<T>(work: impl FnOnce(&[u8]) -> T) -> T {
    // Not `get_or_init`: no lock of ours may be held while the loader's is waited for.
    if FOUND.getter.get().is_none() {
        let address = loader::defining(|module| module.symbol(GETTER));
        // SAFETY: by the mangled name it takes nothing, and it returns the address of a thread-local structure.
        _ = FOUND.getter.set(address.map(|address| unsafe { transmute::<usize, Getter>(address) }));
    }
    let Some(Some(getter)) = FOUND.getter.get() else { return work(&[]) };
    let annotation = getter();
    if FOUND.layout.get().is_none() {
        recognise(annotation as u64);
    }
    // SAFETY: the layout is verified, and the op that owns the name is running on this thread.
    work(unsafe {
        match FOUND.layout.get().copied().flatten().map(|layout| (layout, *annotation)) {
            Some((Layout::Pointer, [name, _])) if name >= LONGEST_NAME => {
                CStr::from_ptr(name as *const c_char).to_bytes()
            }
            Some((Layout::View, [length @ 1..LONGEST_NAME, name])) => std::slice::from_raw_parts(name as _, length),
            _ => &[],
        }
    })
}

/// It decides nothing while there is no name.
#[cold]
fn recognise(annotation: u64) {
    let _safe = SafeIo::begin();
    let mut memory = OwnMemory::open();
    let words: Option<Vec<u64>> = (0..8).map(|index| memory.word(annotation, 8 * index)).collect();
    let Some(mut words) = words else {
        _ = FOUND.layout.set(None);
        return;
    };
    words.extend([64, 72].map(|offset| memory.word(annotation, offset).unwrap_or(0)));
    // A `std::function` is two words of data and two of code.
    let is_function = |at: usize| words[at + 2..at + 4].iter().all(|&code| loader::is_loaded(code as usize));
    let mut name = |address, most| {
        memory.text(address, most).filter(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic()))
    };
    _ = FOUND.layout.set(match words[0] as usize {
        0 => return,
        length @ ..LONGEST_NAME => {
            (is_function(6) && name(words[1], length).is_some_and(|name| name.len() == length)).then_some(Layout::View)
        }
        _ => (is_function(4) && name(words[0], LONGEST_NAME).is_some()).then_some(Layout::Pointer),
    });
}
