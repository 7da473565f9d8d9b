//! Regions outside any framework's pool pile up.

use whyoom_report::{Cause, Finding};
use whyoom_track::ledger::PoolKind;

use super::case::Case;
use super::leak::Leak;
use crate::growth::trend::Kind;

pub fn find(case: &Case) -> Option<Finding> {
    let pile = Leak::of(case, Kind::Regions)?;
    let (stack, steps, bytes) = (&pile.lead.track.stack, pile.lead.steps, pile.bytes());
    let library = stack.owner().map_or("The job", |module| module.name());
    let what = match pile.lead.is_swelling {
        true => format!("{library} has replaced a region by a larger one for {steps} steps, and holds {bytes}"),
        false => format!("{library} took {} regions in {steps} steps that were not freed: {bytes}", pile.blames.len()),
    };
    let async_chunks = case.snapshot.pools.get(&PoolKind::Async).into_iter().flat_map(|pool| &pool.chunks);
    let is_async = async_chunks.into_iter().any(|(_, chunk)| chunk.origin.stack == *stack);
    let fix = if pile.lead.is_swelling {
        "Give this buffer an upper size, or move its older part to the host.".into()
    } else if library.starts_with("libcufft") {
        "Each FFT shape has a plan. Use fewer shapes, destroy the plans, or shrink the framework's plan cache.".into()
    } else if library.starts_with("libnccl") {
        "Make each process group or communicator once, and destroy it when it is done with.".into()
    } else if !stack.python.is_empty() || library.starts_with("libcu") {
        format!("Make the handle or plan of {library} once and reuse it, or destroy it at the end of each step.")
    } else {
        let free = if is_async { "cudaFreeAsync" } else { "cudaFree" };
        format!("Free it with {free} on every path out of the step, or allocate it once before the loop.")
    };
    Some(pile.finding(Cause::NativeLeak, what, fix, false))
}
