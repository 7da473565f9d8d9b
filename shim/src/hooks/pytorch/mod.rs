//! PyTorch: its allocator, its autograd engine and graphs, and the calls in which Python's objects can be walked.

pub mod allocator;
mod autograd;
mod cudnn;
mod graph;
mod handover;
pub mod shapes;

use whyoom_track::ledger::Snapshot;

use crate::loader::Hook;
use crate::watch::{self, Watch};
use allocator::{ERRORS, REPORTS, note, report_if_last};

static HOOKS: &[&[&Hook]] = &[
    REPORTS,
    ERRORS,
    autograd::OBSERVERS,
    autograd::WRAPPERS,
    autograd::OPTIONS,
    shapes::OBSERVERS,
    graph::BEGINNINGS,
    graph::ENDS,
    handover::RAISING,
    handover::RETURNING,
];

pub struct PyTorch;

impl watch::Part for PyTorch {
    fn hooks(&self) -> &'static [&'static [&'static Hook]] {
        HOOKS
    }

    fn will_raise(&self) -> bool {
        handover::has_hooks(handover::RAISING)
    }

    fn will_return_a_tensor(&self, watch: &Watch) -> bool {
        let is_tensor = watch.stacks.caller().is_some_and(|caller| caller.is_pytorchs_allocator());
        is_tensor && watch.stacks.is_in_python() && handover::has_hooks(handover::RETURNING)
    }

    fn notes(&self, snapshot: &Snapshot) -> Vec<String> {
        note(snapshot).into_iter().collect()
    }

    fn on_failing_exit(&self, watch: &Watch) {
        report_if_last(watch);
    }
}
