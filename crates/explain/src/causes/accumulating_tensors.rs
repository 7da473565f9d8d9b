//! A few sites keep more tensors, or larger ones, step after step, and no graph pins them.

use whyoom_report::{Cause, Finding};
use whyoom_track::frames::Maker;
use whyoom_track::framework::Framework;

use super::case::Case;
use super::leak::Leak;
use crate::growth::trend::Kind;

pub fn find(case: &Case) -> Option<Finding> {
    let pile = Leak::of(case, Kind::Tensors)?;
    let (steps, bytes) = (pile.lead.steps, pile.bytes());
    let what = match pile.lead.is_swelling {
        true => format!("A tensor has been replaced by a larger one for {steps} steps, and holds {bytes}"),
        false => format!("{} tensors from {steps} steps are still on the device and hold {bytes}", pile.blames.len()),
    };
    let stack = &pile.lead.track.stack;
    if let Some(terms) = pile.lead.framework().and_then(Framework::terms) {
        let fix = match stack.maker {
            _ if pile.lead.is_swelling => terms.join,
            Maker::Weights | Maker::Optimiser => terms.rebuild,
            _ => terms.keep,
        };
        return Some(pile.finding(Cause::AccumulatingTensors, what, fix.into(), false));
    }
    let fix = match stack.maker {
        _ if stack.passes_through("/transformers/trainer_pt_utils.py") => {
            "Trainer gathers every prediction on the device. Give it preprocess_logits_for_metrics to reduce each batch's \
             logits, or lower eval_accumulation_steps so that they go to the host sooner."
        }
        _ if pile.lead.is_swelling => {
            "Keep the pieces in a list on the host (x.detach().cpu()) and join them once, or keep only the last few."
        }
        Maker::Weights => "Each of these is a model's weights. Reuse one model, or keep the copies on the host.",
        Maker::Optimiser => "This is an optimiser's state. Drop optimisers that are done with, or shorten its history.",
        Maker::Backward => "These are gradients. Keep x.grad.cpu() or a number such as x.grad.norm().item() instead.",
        Maker::Tree | Maker::Model | Maker::Job => {
            "Keep x.detach().cpu() or a number (x.item()) instead, or only the last few. A slice keeps its whole tensor."
        }
    };
    Some(pile.finding(Cause::AccumulatingTensors, what, fix.into(), false))
}
