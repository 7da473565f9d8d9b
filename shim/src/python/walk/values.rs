//! Attributes and plain values, for reading a job's models and settings.

use std::ffi::c_void;
use std::mem::transmute;

use whyoom_explain::holder::Object;
use whyoom_explain::probes::torch::Tensor;
use whyoom_explain::setup::{Objects, Scope, Value};
use whyoom_track::frames::Code;

use super::objects::{IS_GRAD_ENABLED, REQUIRES_GRAD};
use crate::python::api::{Gil, flag};
use crate::python::layout::field;

/// A setting that is text is a short word.
const LONGEST_TEXT: usize = 40;
/// No model has more layers in one list, or more weights in one group.
const MOST_MEMBERS: usize = 200_000;

impl Objects for Gil<'_> {
    fn running(&self) -> Vec<Scope> {
        let mut own = Vec::new();
        // SAFETY: it is the calling thread's own state.
        unsafe {
            self.interpreter.each_frame(self.interpreter.this_thread(), |frame, _| {
                own.push(frame);
                true
            });
        }
        let scope = |(frame, code, _): (usize, Object, bool)| {
            // SAFETY: a running frame keeps its code alive, and that the name of its file.
            let file = self.text(unsafe { field(code, self.layout.code_file) }).unwrap_or_default();
            let locals = self.locals(frame, code).filter_map(|(name, object)| Some((name, self.content(object)?)));
            let (code, is_on_this_thread) = (Code { file, function: self.function_name(code) }, own.contains(&frame));
            Scope { code, locals: locals.collect(), is_on_this_thread }
        };
        self.frames().into_iter().map(scope).collect()
    }

    fn imported(&self, module: &str, name: &str) -> Option<Object> {
        self.global(module, name)
    }

    fn is_instance(&self, object: Object, class: Object) -> bool {
        self.has(class, flag::TYPE) && self.is_a(object, class)
    }

    fn attribute(&self, object: Object, name: &str) -> Option<Object> {
        // SAFETY: it returns a new reference to the object's own dict, which the object keeps, and goes through no descriptor.
        let own = || unsafe {
            self.api.consume((self.api.PyObject_GenericGetDict)(object, 0), |dict| self.entry(dict, name))?
        };
        let slot = || self.slots(object).find(|(slot, _)| slot.to_bytes() == name.as_bytes()).map(|(_, value)| value);
        // SAFETY: these are types. The dict of a built-in one may be null, which has no entries.
        let in_class = |class| self.entry(unsafe { field(class, self.layout.type_dict) }, name);
        // What a class has beside plain values is code, such as a property.
        let shared =
            || self.bases(self.type_of(object)).find_map(in_class).filter(|&it| self.value(it) != Value::Other);
        (!self.has(object, flag::TYPE)).then(|| own().or_else(slot).or_else(shared))?
    }

    fn attributes(&self, object: Object) -> Vec<(String, Object)> {
        // SAFETY: as in `attribute`.
        unsafe { self.api.consume((self.api.PyObject_GenericGetDict)(object, 0), |dict| self.members(dict)) }
            .unwrap_or_default()
    }

    fn members(&self, object: Object) -> Vec<(String, Object)> {
        let entries = self.entries(object).filter_map(|(key, value)| Some((self.text(key)?, value)));
        let items = self.items(object).filter(|&item| item != 0).map(|item| (String::new(), item));
        entries.chain(items).take(MOST_MEMBERS).collect()
    }

    fn value(&self, object: Object) -> Value {
        if object == self.api._Py_NoneStruct {
            Value::None
        } else if let Some(number) = self.integer(object) {
            Value::Number(number as f64)
        } else if self.type_of(object) == self.api.PyFloat_Type {
            // SAFETY: it is a `float`, so no `__float__` is called.
            Value::Number(unsafe { (self.api.PyFloat_AsDouble)(object) })
        } else if self.has(object, flag::DICT | flag::LIST | flag::TUPLE) {
            Value::Items(
                self.entries(object).take(MOST_MEMBERS).count() + self.items(object).take(MOST_MEMBERS).count(),
            )
        } else {
            self.text(object).filter(|text| text.len() <= LONGEST_TEXT).map_or(Value::Other, Value::Text)
        }
    }

    fn requires_grad(&self, tensor: Tensor) -> bool {
        // SAFETY: by its mangled name it is a method with no arguments, which only reads. The tensor's RTTI has been
        // checked, and its Python object keeps it alive.
        REQUIRES_GRAD.get().is_some_and(|&method| unsafe {
            transmute::<usize, unsafe extern "C-unwind" fn(*const c_void) -> bool>(method)(tensor.0 as *const c_void)
        })
    }

    fn is_grad_enabled(&self) -> bool {
        // SAFETY: by its mangled name it takes no arguments. It is static, and only reads a thread-local.
        IS_GRAD_ENABLED
            .get()
            .is_some_and(|&function| unsafe { transmute::<usize, unsafe extern "C-unwind" fn() -> bool>(function)() })
    }
}

impl Gil<'_> {
    /// What a frame's slot stands for. A variable that an inner function uses lies in a cell.
    fn content(&self, slot: Object) -> Option<Object> {
        let mut content = Some(slot).filter(|&slot| slot != 0)?;
        if self.type_of(slot) == self.api.PyCell_Type {
            self.traverse(slot, &mut |inside| {
                content = inside;
                false
            });
        }
        Some(content)
    }
}
