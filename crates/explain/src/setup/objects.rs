//! What the reading of a job's setup needs of an interpreter, beyond the walk. The shim implements it.

use serde::{Deserialize, Serialize};
use whyoom_track::frames::Code;
use whyoom_track::shape::Shape;

use crate::holder::{Kind, Object, Python};
use crate::probes::torch::{Reader, Tensor};

/// A running frame.
pub struct Scope {
    pub code: Code,
    pub locals: Vec<(String, Object)>,
    pub is_on_this_thread: bool,
}

impl Scope {
    pub fn local(&self, name: &str) -> Option<Object> {
        self.locals.iter().find(|(local, _)| local == name).map(|&(_, object)| object)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    None,
    /// A `bool` too.
    Number(f64),
    Text(String),
    /// A dict, a list or a tuple of this length.
    Items(usize),
    Other,
}

impl Value {
    /// As Python's `if` would take it.
    pub fn is_true(&self) -> bool {
        match self {
            Value::None | Value::Items(0) => false,
            Value::Number(number) => *number != 0.0,
            Value::Text(text) => !text.is_empty(),
            Value::Items(_) | Value::Other => true,
        }
    }
}

/// Nothing here runs the job's code: no property and no `__getattr__` is called.
pub trait Objects: Python {
    /// Of every thread, outermost first.
    fn running(&self) -> Vec<Scope>;
    /// A global of a module that is imported already.
    fn imported(&self, module: &str, name: &str) -> Option<Object>;
    fn is_instance(&self, object: Object, class: Object) -> bool;
    /// From the object's own dict or slots, or else from its class.
    fn attribute(&self, object: Object, name: &str) -> Option<Object>;
    /// All that are in its own dict.
    fn attributes(&self, object: Object) -> Vec<(String, Object)>;
    /// The entries of a dict whose keys are text, or the items of a list or a tuple with empty names.
    fn members(&self, object: Object) -> Vec<(String, Object)>;
    fn value(&self, object: Object) -> Value;
    fn requires_grad(&self, tensor: Tensor) -> bool;
    /// Whether the calling thread is outside `torch.no_grad()`.
    fn is_grad_enabled(&self) -> bool;
}

/// Reads Python's objects and the tensors inside them.
pub struct Inspector<'a> {
    pub python: &'a dyn Objects,
    pub reader: Reader,
}

impl Inspector<'_> {
    pub fn value_of(&self, object: Object, name: &str) -> Option<Value> {
        self.python.attribute(object, name).map(|value| self.python.value(value))
    }

    pub fn members_of(&self, object: Object, name: &str) -> Vec<(String, Object)> {
        self.python.attribute(object, name).map_or(Vec::new(), |members| self.python.members(members))
    }

    pub fn tensor(&mut self, object: Object) -> Option<Tensor> {
        (self.python.kind(object) == Kind::Tensor).then(|| self.reader.in_python(object as u64))?
    }

    /// This rank's piece of a `DTensor`, or the tensor itself.
    pub fn local_tensor(&mut self, object: Object) -> Option<Tensor> {
        let is_sharded = self.python.type_name(object) == "DTensor";
        self.tensor(if is_sharded { self.python.attribute(object, "_local_tensor")? } else { object })
    }

    pub fn shape(&mut self, object: Object) -> Option<Shape> {
        self.tensor(object).and_then(|tensor| self.reader.shape(tensor))
    }
}
