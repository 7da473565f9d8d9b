//! Graphs pile up over many passes through the same weights, and no backward pass has run meanwhile.

use super::case::Case;
use super::pile::Pile;
use super::trend::Kind;
use crate::report::Finding;

pub fn find(case: &Case) -> Option<Finding> {
    let pile = Pile::of(case, Kind::UnusedGraphs)?;
    let (steps, bytes) = (pile.lead.steps, pile.bytes());
    let what =
        format!("{steps} steps have each built an autograd graph that no backward pass has used. They hold {bytes}");
    let fix = "Run this loop under torch.no_grad() or torch.inference_mode(); model.eval() does not turn autograd off. \
               If a backward pass is meant to follow, run it every few steps, and detach what is carried over.";
    Some(pile.finding("missing-no-grad", what, fix.into(), false))
}
