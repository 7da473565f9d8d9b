//! Other processes hold enough of the device to make the difference.

use std::cmp::Reverse;

use whyoom_report::units::Bytes;
use whyoom_report::words::other_process;
use whyoom_report::{Cause, Confidence, Finding, OtherProcess};

use super::case::Case;

/// More than a context with the usual libraries takes.
const MOST_FOR_A_CONTEXT: u64 = 3 << 30;
const FIX: &str = "End what is not needed (nvidia-smi lists it, outside any container), wait for it, or pick another \
                   GPU with CUDA_VISIBLE_DEVICES.";

/// The processes that pass the test, largest first, if the job would have got on without all the others.
pub fn culprits<'a>(case: &Case<'a>, test: fn(&OtherProcess) -> bool) -> Option<(Vec<&'a OtherProcess>, u64)> {
    let others = case.device.ledger.other_processes.as_ref()?;
    let mut culprits: Vec<&OtherProcess> = others.iter().filter(|process| test(process)).collect();
    culprits.sort_by_key(|process| Reverse(process.bytes));
    let bytes = culprits.iter().filter_map(|process| process.bytes).sum();
    let all = listed(case) + case.device.ledger.unlisted_bytes.unwrap_or(0);
    (bytes > 0 && bytes >= all / 4 && makes_the_difference(case, all)).then_some((culprits, bytes))
}

fn listed(case: &Case) -> u64 {
    case.device.ledger.other_processes.iter().flatten().filter_map(|process| process.bytes).sum()
}

fn makes_the_difference(case: &Case, bytes: u64) -> bool {
    let bytes = case.gain(bytes);
    case.failure.is_some()
        && !case.is_capped()
        && bytes >= case.noticeable().min(1 << 30).max(case.shortfall())
        && case.need() <= case.capacity() + bytes
}

pub fn find(case: &Case) -> Option<Finding> {
    let total = Bytes(case.device.total_bytes?);
    let Some((others, bytes)) = culprits(case, |process| process.sibling_rank.is_none()) else { return unlisted(case) };
    let evidence = format!(
        "Other processes hold {} of the device's {total}, and leave this one {}. The largest is {}.",
        Bytes(bytes),
        Bytes(case.capacity()),
        other_process(others[0], 60),
    );
    let mut finding = case.at_request(Cause::OtherProcess, bytes, evidence, FIX.into());
    if others[0].likely {
        finding.confidence = Confidence::Likely;
    }
    Some(finding)
}

/// Where NVML gives no figures, or leaves processes out, what they hold is in the unattributed rest.
fn unlisted(case: &Case) -> Option<Finding> {
    let (ledger, total) = (&case.device.ledger, case.device.total_bytes?);
    let is_listed = ledger.other_processes.as_ref().is_some_and(|all| all.iter().all(|other| other.bytes.is_some()));
    let beyond_a_context = |&bytes: &u64| !is_listed && bytes >= MOST_FOR_A_CONTEXT.min(total / 3);
    let bytes =
        ledger.unlisted_bytes.or_else(|| u64::try_from(ledger.unattributed_bytes?).ok().filter(beyond_a_context))?;
    if !makes_the_difference(case, bytes + listed(case)) {
        return None;
    }
    let evidence = format!(
        "{} of the device's {} is in use, and not by anything that this process allocated. NVML does not say by whom: \
         in a container it leaves out the processes of all others.",
        Bytes(bytes),
        Bytes(total),
    );
    Some(Finding {
        confidence: Confidence::Likely,
        ..case.at_request(Cause::OtherProcess, bytes, evidence, FIX.into())
    })
}
