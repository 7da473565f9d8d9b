//! Finds CuPy's functions as it is imported, checks them, and replaces them.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use whyoom_explain::holder::Object;

use super::pool::{CUPY, CuPy, IMPORT, Method, WORD, on_destroy, on_free, on_malloc, on_malloc_async};
use crate::loader::{self, replace_word};
use crate::python::{Gil, MethodDef, field, flag};
use crate::watch;

/// A convention that puts the arguments elsewhere.
const METH_METHOD: c_int = 0x200;

/// Python is about to start an extension module. CuPy loads dozens more between its pool's and its first array.
pub fn on_import(name: &CStr, address: usize) {
    if name == c"PyInit_memory" && CUPY.get().is_none() {
        let path = loader::path_of(address).unwrap_or_default();
        IMPORT.is_loading.fetch_or(path.to_string_lossy().contains("/cupy/cuda/"), SeqCst);
    } else if IMPORT.is_loading.load(SeqCst) {
        watch::observe(|watch| {
            let python = Gil::of(&watch.stacks.python)?;
            python.global("cupy.cuda", "MemoryPool")?;
            IMPORT.is_loading.store(false, SeqCst);
            IMPORT.is_unknown.store(attach(&python).is_none(), SeqCst);
            Some(())
        });
    }
}

fn attach(python: &Gil) -> Option<()> {
    let class = |name| python.global("cupy.cuda.memory", name).filter(|&class| python.has(class, flag::TYPE));
    let (pool, chunk_class) = (class("MemoryPool")?, class("PooledMemory")?);
    let (malloc, free) = (definition(python, pool, c"malloc")?, definition(python, chunk_class, c"free")?);
    let malloc_async = class("MemoryAsyncPool").and_then(|class| definition(python, class, c"malloc"));
    let (api, layout, destructor) = (*python.api, python.interpreter.layout, chunk_class + python.layout.type_dealloc);
    // SAFETY: the definitions are verified, and the class is a live type. A reference is kept to it and to the string.
    // Each replacement has the signature of what it replaces, and forwards to that.
    unsafe {
        let old =
            |definition: *mut MethodDef| (transmute::<usize, Method>((*definition).function), (*definition).flags);
        let mem = Some((api.PyUnicode_InternFromString)(c"mem".as_ptr())).filter(|&mem| mem != 0)?;
        (api.Py_IncRef)(chunk_class);
        CUPY.set(CuPy {
            api,
            layout,
            chunk_class,
            mem,
            fields: AtomicUsize::new(0),
            malloc: old(malloc),
            malloc_async: malloc_async.map(old),
            free: old(free).0,
            destroy: field(destructor, 0),
        })
        .ok()?;
        // A type that was made at run time is not in a module's data, and is writable too.
        *(destructor as *mut extern "C-unwind" fn(Object)) = on_destroy;
        let replace = |at: *mut MethodDef, new: Method| replace_word(&raw mut (*at).function as usize, new as usize);
        malloc_async.map(|definition| replace(definition, on_malloc_async));
        (replace(free, on_free) && replace(malloc, on_malloc)).then_some(())
    }
}

/// A method object points to its definition, at an offset that depends on its kind. The pointer is told by what it
/// leads to: data of a module, which names this method and a function of the same module.
fn definition(python: &Gil, class: Object, name: &CStr) -> Option<*mut MethodDef> {
    // SAFETY: the class is a live type, and the words are within the method object.
    let words: Vec<usize> = unsafe {
        let method = python.entry(field(class, python.layout.type_dict), name.to_str().ok()?)?;
        let size: usize = field(python.type_of(method), python.layout.type_basic_size);
        (2 * WORD..size.min(8 * WORD)).step_by(WORD).map(|offset| field(method, offset)).collect()
    };
    let is_definition = |&address: &usize| {
        let is_in = |module: &loader::Loaded| {
            let [text, function, flags] = module.words(address, 3)?[..] else { return None };
            let is_in_module = module.contains(text) && module.contains(text + name.count_bytes());
            // SAFETY: that many bytes are in a loaded segment.
            let is_named =
                || unsafe { libc::strncmp(text as *const c_char, name.as_ptr(), name.count_bytes() + 1) } == 0;
            let is_code = module.contains(function) && !module.has_data_at(function);
            (is_in_module && is_named() && is_code && flags as c_int & METH_METHOD == 0).then_some(())
        };
        loader::each_module(is_in).is_some()
    };
    words.into_iter().find(is_definition).map(|address| address as *mut MethodDef)
}
