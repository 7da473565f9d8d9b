//! What the hooks on all of XLA's allocators share.

use whyoom_explain::occasion::Failure;
use whyoom_track::framework::Framework;

use super::{annotation, plugins};
use crate::hooks::pools::scope::{self, Scope, Way};
use crate::hooks::pools::verdicts::VERDICTS;
use crate::watch::Watch;

/// `AllocationAttributes`, whose first field is `retry_on_failure`.
pub type Attributes = *const u8;

pub fn is_optional(attributes: Attributes) -> bool {
    // SAFETY: by the mangled name it is a reference, and so has at least one byte.
    unsafe { *attributes == 0 }
}

pub fn vtable(this: usize) -> usize {
    // SAFETY: it is an object whose virtual method is running, and those begin with their vtable.
    unsafe { *(this as *const usize) }
}

pub fn enter(way: Way, this: usize) -> Scope {
    match plugins::plugin_at(vtable(this)) {
        Some(_) => Scope::enter(Framework::Jax, way, this, scope::with_no_op),
        None => Scope::enter(Framework::TensorFlow, way, this, |stacks, framework, time, is_exact| {
            annotation::with_op(|op| stacks.in_framework(framework, op, time, is_exact))
        }),
    }
}

pub fn give_verdict(watch: &Watch, failure: Failure, is_optional: bool, note: impl FnOnce() -> Option<String>) {
    match is_optional {
        true => VERDICTS.own().hold_back(watch, failure),
        false => VERDICTS.own().report(watch, failure, note()),
    }
}
