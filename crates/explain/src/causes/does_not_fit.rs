//! There is no trend and the request is ordinary: the job needs more than there is.

use whyoom_report::units::Bytes;
use whyoom_report::{Cause, Finding};
use whyoom_track::framework::Framework;

use super::case::Case;
use super::whole_step::WholeStep;

pub fn find(case: &Case) -> Option<Finding> {
    let (in_use, capacity, step) = (case.snapshot.in_use(), case.capacity(), WholeStep::of(case));
    case.failure.filter(|_| in_use > 0 && case.cautious_step_need().max(case.need()) >= capacity / 4 * 3)?;
    let refused = case.failure?.refused_bytes.unwrap_or(0);
    let least = case.need().saturating_sub(capacity).max(refused.saturating_sub(case.free()));
    let missing_bytes = (least > 0 && case.device.ledger.free_bytes.is_some()).then_some(least);
    let finding =
        |evidence, fix| Finding { missing_bytes, ..case.at_request(Cause::DoesNotFit, in_use, evidence, fix) };
    if let Some(step) = step {
        return Some(step.complete(finding(step.evidence(), step.fix())));
    }
    let evidence = match missing_bytes {
        Some(missing) => format!(
            "No trend explains this. The job needs at least {} more than the {} that it can use. The rest of its step \
             cannot be foreseen.",
            Bytes(missing),
            Bytes(capacity),
        ),
        None => format!("No trend explains this. The job has {} in use, and too little is left.", Bytes(in_use)),
    };
    Some(Finding { check: case.rehearsal_command(), ..finding(evidence, elsewhere(case)) })
}

/// The fix for a job that is not PyTorch's.
fn elsewhere(case: &Case) -> String {
    let Some(terms) = case.framework().and_then(Framework::terms) else {
        return "Shrink the largest sites below, free each buffer as soon as it is done with, or use a larger device."
            .into();
    };
    // JAX leaves a quarter of the device alone, of which its libraries need little.
    let unused = (case.device_free() - case.free()).saturating_sub(case.noticeable());
    match case.framework() == Some(Framework::Jax) && unused >= case.noticeable() {
        true => format!("{} A higher {} would give it up to {} more.", terms.shrink, terms.cap, Bytes(unused)),
        false => terms.shrink.into(),
    }
}
