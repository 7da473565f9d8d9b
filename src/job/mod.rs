//! The reports of many processes, read together.

mod gpus;
mod member;
mod runs;
#[cfg(test)]
mod tests;
mod wrong_device;

pub use gpus::{Gpu, Tenant, gpus};
pub use member::{Fate, Member};
pub use runs::{Run, runs};

use crate::report::Report;

/// The report that tells most of each process of the latest run. The process that failed first leads, and the rest follow
/// by rank.
pub fn processes(reports: &[Report]) -> Vec<&Report> {
    runs(reports).pop().into_iter().flat_map(|run| run.members).map(|member| member.report).collect()
}

/// Adds the findings that no process could make alone.
pub fn diagnose(reports: &mut [Report]) {
    let found: Vec<_> = runs(reports).iter().flat_map(wrong_device::find).collect();
    for wrong_device::Found { report, position, finding } in found {
        if reports[report].findings.iter().all(|other| other.cause != finding.cause) {
            reports[report].findings.insert(position, finding);
        }
    }
}
