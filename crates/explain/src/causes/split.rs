//! Sorts a PyTorch job's memory by what it is for.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyoom_report::Split;
use whyoom_track::frames::{Role, is_python_library};
use whyoom_track::ledger::{Chunk, DeviceSnapshot};
use whyoom_track::shape::Shape;
use whyoom_track::stack::Stack;

use crate::occasion::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Weights,
    Gradients,
    Optimiser,
    Activations,
    Workspace,
    Other,
}

#[derive(Default)]
pub struct Parts {
    pub split: Split,
    pub of_request: Option<Part>,
    /// What an optimiser that is making its state has yet to make.
    pub still_to_come: u64,
    pub has_half_precision: bool,
}

/// The optimisers that keep two tensors for each weight.
const TWO_MOMENTS: [&str; 6] = ["adam.py", "adamw.py", "nadam.py", "radam.py", "adamax.py", "adadelta.py"];

impl Parts {
    pub fn of(device: &DeviceSnapshot, failure: Option<&Failure>) -> Parts {
        // A gradient may be laid out as its weight's transpose, so they are matched by size.
        let mut without_gradient: FxHashMap<u64, u64> = FxHashMap::default();
        for (_, chunk) in device.chunks().filter(|(_, chunk)| chunk.is_weight) {
            *without_gradient.entry(chunk.tensor_bytes()).or_default() += 1;
        }
        let mut is_gradient =
            |bytes| without_gradient.get_mut(&bytes).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        let mut parts = Parts::default();
        let (mut exact_gradients, mut sharded) = (0, FxHashMap::default());
        parts.split.workspace_bytes = device.unpooled.iter().map(|(_, region)| region.bytes).sum();
        for (address, chunk) in device.chunks() {
            let Chunk { bytes, shape, is_weight, ref origin, .. } = *chunk;
            let in_fsdp = *sharded.entry(Arc::as_ptr(&origin.stack)).or_insert_with(|| in_fsdp(&origin.stack));
            let part = match origin.stack.role {
                _ if is_weight && origin.stack.passes_through("/nn/parallel/distributed.py") => Part::Gradients,
                _ if is_weight => Part::Weights,
                _ if in_fsdp == Some(Part::Gradients) => {
                    exact_gradients += chunk.tensor_bytes();
                    Part::Gradients
                }
                _ if in_fsdp.is_some() => Part::Weights,
                _ if device.pinned.contains_key(address) => Part::Activations,
                Role::Backward if is_gradient(chunk.tensor_bytes()) => {
                    exact_gradients += chunk.tensor_bytes();
                    Part::Gradients
                }
                _ => by_stack(&origin.stack, shape),
            };
            *parts.bytes_of(part) += bytes;
            parts.has_half_precision |= shape.is_some_and(|shape| shape.dtype().ends_with("float16"));
        }
        if let Some(Failure { origin, shape, .. }) = failure {
            let is_gradient =
                origin.stack.role == Role::Backward && shape.is_some_and(|shape| is_gradient(shape.bytes()));
            let part = if is_gradient { Part::Gradients } else { by_stack(&origin.stack, *shape) };
            parts.of_request = in_fsdp(&origin.stack).or(Some(part));
            let is_making_moments = origin.stack.python.first().is_some_and(|frame| {
                let (file, function) = (&frame.code.file, &frame.code.function);
                let name = file.rsplit_once("/torch/optim/").map(|(_, name)| name);
                name.is_some_and(|name| TWO_MOMENTS.contains(&name)) && function.ends_with("_init_group")
            });
            if is_making_moments {
                parts.still_to_come = (2 * exact_gradients).saturating_sub(parts.split.optimiser_bytes);
            }
        }
        parts
    }

    fn bytes_of(&mut self, part: Part) -> &mut u64 {
        match part {
            Part::Weights => &mut self.split.weights_bytes,
            Part::Gradients => &mut self.split.gradients_bytes,
            Part::Optimiser => &mut self.split.optimiser_bytes,
            Part::Activations => &mut self.split.activations_bytes,
            Part::Workspace => &mut self.split.workspace_bytes,
            Part::Other => &mut self.split.other_bytes,
        }
    }
}

/// FSDP reduces a whole group's gradients into one flat buffer, and gathers its weights into another.
fn in_fsdp(stack: &Stack) -> Option<Part> {
    let library = stack.python.iter().map(|frame| &frame.code).take_while(|code| is_python_library(&code.file));
    library.filter(|code| code.file.contains("/torch/distributed/") && code.file.contains("/fsdp/")).find_map(|code| {
        let has = |word| code.function.contains(word);
        let gradients = has("reduce").then_some(Part::Gradients);
        gradients.or((has("all_gather") || has("unshard")).then_some(Part::Weights).filter(|_| !has("grad")))
    })
}

fn by_stack(stack: &Stack, shape: Option<Shape>) -> Part {
    match stack.role {
        Role::Weights => Part::Weights,
        Role::Optimiser if is_update(stack) => Part::Workspace,
        Role::Optimiser => Part::Optimiser,
        // cuBLAS and cuDNN get theirs straight from the allocator, as no tensor.
        _ if shape.is_none() && !stack.python.is_empty() => Part::Workspace,
        Role::Model | Role::Backward => Part::Activations,
        Role::Tree | Role::Job => Part::Other,
    }
}

/// An optimiser's temporaries. SGD alone makes its state there.
pub fn is_update(stack: &Stack) -> bool {
    stack.python.first().is_some_and(|frame| {
        let function = &frame.code.function;
        (function.starts_with("_multi_tensor_") || function.starts_with("_single_tensor_"))
            && !function.ends_with("_sgd")
    })
}
