//! Copies IPython's cells as they start to run. Then the GIL is held, which it may not be at an OOM.
//!
//! Python is called outside `protect`, since a tensor that its collector frees meanwhile must reach the ledger.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_explain::holder::Object;
use whyoom_track::cells;

use super::api::Api;
use crate::base::errno::Errno;
use crate::base::guard;

struct Following {
    api: OnceLock<Option<Api>>,
    has_begun: AtomicBool,
}

static FOLLOWING: Following = Following { api: OnceLock::new(), has_begun: AtomicBool::new(false) };

/// Called at the import of every extension module, and so at a framework's. Only IPython gets the audit hook.
pub fn follow() {
    if FOLLOWING.api.get().is_none() {
        guard::protect(|| _ = FOLLOWING.api.set(Api::find()));
    }
    let Some(api) = FOLLOWING.api.get().and_then(Option::as_ref).filter(|_| !FOLLOWING.has_begun.load(Relaxed)) else {
        return;
    };
    let _errno = Errno::keep();
    // SAFETY: the first two need no GIL, and say that the rest have it. An import has no error pending.
    unsafe {
        if (api.Py_IsInitialized)() == 0 || (api.PyGILState_Check)() != 1 || !api.is_in_ipython() {
            return;
        }
        if !FOLLOWING.has_begun.swap(true, Relaxed) {
            (api.PySys_AddAuditHook)(on_event, 0);
            let (mut position, mut file, mut entry) = (0, 0, 0);
            let sources = api.linecache();
            while sources.is_some_and(|sources| (api.PyDict_Next)(sources, &mut position, &mut file, &mut entry) != 0) {
                api.copy_cell(file);
            }
            (api.PyErr_Clear)();
        }
    }
}

extern "C" fn on_event(event: *const c_char, arguments: Object, _: usize) -> c_int {
    // SAFETY: Python passes a C string and a tuple, with the GIL held and any pending error put aside.
    unsafe {
        if let Some(Some(api)) = FOLLOWING.api.get().filter(|_| CStr::from_ptr(event) == c"exec") {
            let code = (api.PyTuple_GetItem)(arguments, 0);
            api.with_attribute(code, &[c"co_filename"], &mut |file| _ = api.copy_cell(file));
            (api.PyErr_Clear)();
        }
    }
    0
}

/// Each needs the GIL and live objects, and may leave an error that the caller must clear.
impl Api {
    /// `None` unless it is a dict.
    unsafe fn item(&self, dict: Object, key: &CStr) -> Option<Object> {
        // SAFETY: the function checks the type, and lends its result.
        Some(unsafe { (self.PyDict_GetItemString)(dict, key.as_ptr()) }).filter(|&item| item != 0)
    }

    unsafe fn with_attribute(&self, object: Object, path: &[&CStr], read: &mut dyn FnMut(Object)) {
        match path.split_first() {
            _ if object == 0 => {}
            None => read(object),
            // SAFETY: the call returns a new reference.
            Some((name, rest)) => unsafe {
                let attribute = (self.PyObject_GetAttrString)(object, name.as_ptr());
                self.consume(attribute, |attribute| self.with_attribute(attribute, rest, read));
            },
        }
    }

    /// It lasts as long as the object.
    unsafe fn utf8<'a>(&self, object: Object) -> Option<&'a CStr> {
        // SAFETY: the function checks the type, and returns a C string or null.
        unsafe {
            let text = (self.PyUnicode_AsUTF8)(object);
            if text.is_null() {
                (self.PyErr_Clear)();
                return None;
            }
            Some(CStr::from_ptr(text))
        }
    }

    unsafe fn get_ipython(&self) -> Option<Object> {
        // SAFETY: the builtins are lent.
        unsafe { self.item((self.PyEval_GetBuiltins)(), c"get_ipython") }
    }

    /// A kernel imports ZeroMQ before it has a shell, and may import no extension after that.
    unsafe fn is_in_ipython(&self) -> bool {
        // SAFETY: the modules are lent.
        unsafe { self.get_ipython().or_else(|| self.item((self.PyImport_GetModuleDict)(), c"ipykernel")).is_some() }
    }

    /// `linecache.cache`, a dict.
    unsafe fn linecache(&self) -> Option<Object> {
        // SAFETY: all these are lent, and `PyModule_GetDict` checks the type.
        unsafe {
            let namespace = (self.PyModule_GetDict)(self.item((self.PyImport_GetModuleDict)(), c"linecache")?);
            self.item(Some(namespace).filter(|&namespace| namespace != 0)?, c"cache")
        }
    }

    /// `None` for a file that is no cell. IPython 7 keeps no table, and has the number in the name.
    unsafe fn number_of_cell(&self, file: &CStr) -> Option<u32> {
        let in_name = || file.to_str().ok()?.split_once("ipython-input-")?.1.split_once('-')?.0.parse().ok();
        let mut number = None;
        // SAFETY: the conversion checks the type, and gives -1 if it is wrong.
        unsafe {
            self.with_attribute(self.get_ipython()?, &[c"__self__", c"compile", c"_filename_map"], &mut |numbers| {
                number = self.item(numbers, file).map(|number| (self.PyLong_AsLongLongAndOverflow)(number, &mut 0));
            });
            (self.PyErr_Clear)();
        }
        number.and_then(|number| number.try_into().ok()).or_else(in_name)
    }

    unsafe fn copy_cell(&self, file: Object) -> Option<()> {
        // SAFETY: each function checks its argument's type, and nothing runs that could change the cache's entry.
        unsafe {
            let file = self.utf8(file)?;
            let number = self.number_of_cell(file)?;
            let lines = (self.PyTuple_GetItem)(self.item(self.linecache()?, file)?, 2);
            let line = |index| self.utf8((self.PyList_GetItem)(lines, index)).unwrap_or_default().to_string_lossy();
            let count = if lines == 0 { 0 } else { (self.PyList_Size)(lines) };
            let copy = || (0..count).map(|index| line(index).into()).collect();
            guard::protect(|| cells::add(&file.to_string_lossy(), number, copy))
        }
    }
}
