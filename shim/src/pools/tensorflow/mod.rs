//! What is TensorFlow's own: the calls in which Python waits for a graph, the ops' names, and the tensors' shapes.

pub mod annotation;
pub mod shapes;

use std::ffi::c_int;

use whyoom_track::framework::Framework;

use super::xla::BFC;
use super::xla::bfc::{METHODS, Methods};
use crate::loader;
use crate::stacks::calls::waiting;

/// Beyond the end of any allocator's vtable.
const MOST_SLOTS: usize = 48;

wrappers! { CALLS:
    TFE_Execute(op: usize, results: usize, count: usize, status: usize) -> () => |call| waiting(Framework::TensorFlow, call);
    TF_SessionRun(
        session: usize, options: usize, inputs: usize, values: usize, input_count: c_int, outputs: usize, results: usize,
        output_count: c_int, targets: usize, target_count: c_int, metadata: usize, status: usize
    ) -> () => |call| waiting(Framework::TensorFlow, call);
}

/// The BFC allocator's methods, if this vtable has them all, and leads to both of the hooks.
pub fn methods(vtable: usize) -> Option<Methods> {
    let slots = loader::each_module(|module| module.words(vtable, MOST_SLOTS))?;
    let find = |name| loader::each_module(|module| module.symbol(name).filter(|address| slots.contains(address)));
    BFC.iter().all(|hook| find(hook.name).is_some_and(loader::is_ours)).then_some(())?;
    let [size, stats, memory] = METHODS.map(find);
    // SAFETY: each was found by its name, and is in the vtable.
    Some(unsafe { Methods::new([size?, stats?, memory?]) })
}
