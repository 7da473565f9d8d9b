//! The pool layer: the chunks inside the frameworks' own allocators.

pub mod autograd;
pub mod cudnn;
pub mod graph;
pub mod pytorch;
pub mod shapes;

use crate::holder;
use crate::hook::Hook;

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
];
