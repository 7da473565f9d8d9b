//! Graphs pile up over many passes through the same weights, and no backward pass has run meanwhile.

use whyoom_report::{Cause, Finding};

use super::case::Case;
use super::leak::Leak;
use crate::growth::trend::Kind;

pub fn find(case: &Case) -> Option<Finding> {
    let pile = Leak::of(case, Kind::UnusedGraphs)?;
    let (steps, bytes) = (pile.lead.steps, pile.bytes());
    let what =
        format!("{steps} steps have each built an autograd graph that no backward pass has used. They hold {bytes}");
    let fix = "Run this loop under torch.no_grad() or torch.inference_mode(); model.eval() does not turn autograd off. \
               If a backward pass is meant to follow, run it every few steps, and detach what is carried over.";
    Some(pile.finding(Cause::MissingNoGrad, what, fix.into(), false))
}
