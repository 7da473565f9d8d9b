//! The pool layer: the chunks inside the frameworks' own allocators.

pub mod allocators;
pub mod autograd;
mod clock;
pub mod cudnn;
pub mod cupy;
pub mod graph;
mod jax;
pub mod notes;
pub mod pytorch;
pub mod scope;
pub mod shapes;
pub mod tensorflow;
pub mod verdicts;
mod xla;

use crate::hook::Hook;
use crate::{holder, loader};

pub static HOOKS: &[&[&Hook]] = &[
    pytorch::REPORTS,
    pytorch::ERRORS,
    autograd::OBSERVERS,
    autograd::WRAPPERS,
    autograd::OPTIONS,
    shapes::OBSERVERS,
    graph::BEGINNINGS,
    graph::ENDS,
    holder::RAISING,
    holder::RETURNING,
    xla::BFC,
    xla::SOURCES,
    xla::PLAIN,
    xla::DIRECT,
    tensorflow::CALLS,
    tensorflow::shapes::OBSERVERS,
    tensorflow::shapes::WRAPPING,
    jax::ENTRY,
    jax::CALLS,
];

pub fn exists(hook: &&Hook) -> bool {
    loader::each_module(|module| module.symbol(hook.name).filter(|_| !module.is_ours())).is_some()
}
