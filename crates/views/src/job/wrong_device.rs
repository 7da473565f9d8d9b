//! Ranks that hold memory on another rank's GPU, as their own reports show. This needs nothing of NVML.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use whyoom_explain::causes::is_outranked_by_other_processes;
use whyoom_explain::causes::wrong_device::fix;
use whyoom_report::units::Bytes;
use whyoom_report::words::{place, ranks};
use whyoom_report::{Cause, Confidence, Finding, Report};

use super::gpus::{Gpu, Tenant, gpus};
use super::participant::Participant;
use super::runs::{Run, runs};

pub struct Found {
    /// Among all that were read.
    pub report: usize,
    /// Among its findings.
    pub position: usize,
    pub finding: Finding,
}

pub fn find(run: &Run) -> Vec<Found> {
    let gpus = gpus(run);
    let mut housed = FxHashSet::default();
    for gpu in gpus.iter().filter(|gpu| gpu.device.uuid.is_some()) {
        let ranks = ranks_of(gpu.tenants.iter());
        housed.extend(ranks.first().copied().filter(|_| ranks.len() == 1));
    }
    let shared = gpus.iter().filter(|gpu| ranks_of(gpu.tenants.iter()).len() > 1);
    shared.filter_map(|gpu| on(gpu, &housed)).collect()
}

fn ranks_of<'a>(tenants: impl Iterator<Item = &'a Tenant<'a>>) -> BTreeSet<u32> {
    tenants.filter(|tenant| tenant.bytes != Some(0) || has_failed(tenant)).filter_map(|tenant| tenant.rank).collect()
}

fn has_failed(tenant: &Tenant) -> bool {
    let request = tenant.witness.report.request.as_ref().filter(|_| tenant.listed.is_none());
    request.is_some_and(|request| request.device == Some(tenant.device.index))
}

/// Ranks may share a GPU on purpose. So either they have one to themselves as well, or the sharing has led to an OOM.
fn on(gpu: &Gpu, housed: &FxHashSet<u32>) -> Option<Found> {
    let holding = || gpu.tenants.iter().filter(|tenant| tenant.rank.is_some() && tenant.bytes > Some(0));
    let sum = |tenants: &[&Tenant]| tenants.iter().filter_map(|tenant| tenant.bytes).fold(0, u64::saturating_add);
    let reporters = || gpu.tenants.iter().filter(|tenant| tenant.listed.is_none());
    let victim = reporters().filter(|it| has_failed(it)).min_by_key(|it| it.witness.report.unix_time_ms);
    let crowd = victim.map(|victim| (victim, holding().filter(|it| it.rank != victim.rank).collect::<Vec<_>>()));
    let crowd = crowd.filter(|(victim, others)| makes_the_difference(victim, sum(others)));
    let is_housed = |tenant: &&Tenant| tenant.rank.is_some_and(|rank| housed.contains(&rank));
    let (subject, guests, position) = match crowd {
        Some((victim, others)) => {
            let findings = &victim.witness.report.findings;
            (victim, others, findings.iter().position(|finding| is_outranked_by_other_processes(&finding.cause)))
        }
        None => {
            let subject = victim.or_else(|| reporters().find(|it| !is_housed(it))).or_else(|| reporters().next())?;
            (subject, holding().filter(is_housed).collect(), None)
        }
    };
    let &Participant { report, index, .. } = subject.witness;
    let (bytes, site) = (sum(&guests), guests.iter().find_map(|guest| guest.site()));
    let location = site.and_then(|site| site.location.clone());
    let evidence = format!(
        "GPU {} ({}) has {} of {} on it{}.{}",
        subject.device.index,
        gpu.device.uuid.as_ref()?,
        Bytes(bytes),
        ranks(ranks_of(guests.iter().copied())),
        match (guests.iter().all(is_housed), guests.len()) {
            (false, _) => "",
            (true, 1) => ", which has a GPU of its own",
            (true, _) => ", which have GPUs of their own",
        },
        location.as_ref().map_or(String::new(), |at| format!(" The largest part is from {}.", place(Some(at)))),
    );
    let (cause, confidence, fix) = (Cause::WrongDevice, Confidence::Likely, fix(uses_pytorch(report)).into());
    let finding = Finding { cause, confidence, location, bytes, evidence, fix, ..Finding::default() };
    (bytes > 0).then_some(Found { report: index, position: position.unwrap_or(report.findings.len()), finding })
}

/// The reports are of different moments, so the victim's own ledger must have room for what the others say they held.
fn makes_the_difference(victim: &Tenant, bytes: u64) -> bool {
    let (report, ledger) = (victim.witness.report, &victim.device.ledger);
    let listed = ledger.other_processes.iter().flatten().filter_map(|other| other.bytes).sum::<u64>();
    let bytes = bytes.min(listed.saturating_add_signed(ledger.unattributed_bytes.unwrap_or(0)));
    let wanted = report.request.as_ref().and_then(|request| request.bytes).unwrap_or(0);
    let noticeable = victim.device.total_bytes.map_or(u64::MAX, |total| total / 10).min(1 << 30);
    bytes >= noticeable
        && wanted <= bytes.saturating_add(ledger.free_bytes.unwrap_or(0))
        && report.findings.iter().all(|finding| finding.cause != Cause::PoolLimit)
}

fn uses_pytorch(report: &Report) -> bool {
    report.devices.iter().flat_map(|device| &device.pools).any(|pool| pool.name == "pytorch")
}

/// Adds the findings that no process could make alone.
pub fn diagnose(reports: &mut [Report]) {
    let found: Vec<_> = runs(reports).iter().flat_map(find).collect();
    for Found { report, position, finding } in found {
        if reports[report].findings.iter().all(|other| other.cause != finding.cause) {
            reports[report].findings.insert(position, finding);
        }
    }
}
