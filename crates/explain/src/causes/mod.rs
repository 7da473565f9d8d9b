//! Names the causes. Each has its file, and is a pure function of a `Case`. docs/causes.md gives the evidence for each.

mod accumulating_tensors;
mod awaiting_gc;
mod capacity;
mod case;
mod does_not_fit;
mod fragmentation;
mod graph_pools;
mod held_by_exception;
pub mod host;
mod leak;
mod missing_no_grad;
mod native_leak;
mod other_process;
mod oversized_request;
mod pool_limit;
mod retained_graph;
mod split;
mod starved_by_pool;
pub mod wrong_device;

use std::cmp::Reverse;

use whyoom_report::{Cause, Finding, Report};

use crate::growth::excuses::{self, Question};
use crate::growth::scene::Scene;
use crate::growth::trend;
use crate::holder::{Holds, Python, SearchLimits, Survey};
use case::Case;

pub use case::{Evidence, Walk};

type Find = fn(&Case) -> Option<Finding>;

/// Memory that is dead but held, then trends. Their presence says that the job has a leak.
const LEAKS: [&[Find]; 2] = [
    &[held_by_exception::find, awaiting_gc::find],
    &[retained_graph::find, missing_no_grad::find, accumulating_tensors::find, native_leak::find],
];
const OUTSIDE: &[Find] = &[
    other_process::find,
    wrong_device::find,
    starved_by_pool::find,
    pool_limit::find,
    graph_pools::find,
    fragmentation::find,
];

/// For a finding that is added later: whether it goes before one with this cause.
pub fn is_outranked_by_other_processes(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::OtherProcess
            | Cause::StarvedByPool
            | Cause::GraphPools
            | Cause::Fragmentation
            | Cause::OversizedRequest
            | Cause::DoesNotFit
    )
}

/// A report that can still be given what a walk of Python's objects finds.
pub struct Draft {
    pub report: Report,
    evidence: Evidence,
    /// It has a finding of dead memory or of a trend.
    pub names_a_leak: bool,
}

impl Draft {
    pub fn new(report: Report, evidence: Evidence) -> Draft {
        let mut draft = Draft { report, evidence, names_a_leak: false };
        draft.diagnose(None);
        draft
    }

    /// `is_unwound`: the failure's own traceback exists by now, and must not be taken for an earlier exception's.
    pub fn add_holders(&mut self, python: &dyn Python, is_unwound: bool, budget: SearchLimits) -> Holds {
        let device = &self.evidence.device;
        let scene = Scene { failure: self.evidence.failure.as_ref(), ..Scene::of(device) };
        let piled = trend::addresses(&excuses::on_a_device(trend::measure(device), &scene, Question::Holder).growth);
        let survey = Survey::new(python, &self.evidence.device, &piled, budget);
        if !survey.holds.is_complete {
            let note = "Not all of Python's objects could be searched, so a holder or dead memory may be missing.";
            let cure = if survey.is_late { " WHYOOM_HOLDER can give the search more time." } else { "" };
            self.report.notes.push(format!("{note}{cure}"));
        }
        self.diagnose(Some(Walk { holds: &survey.holds, survey: Some(&survey), is_unwound }));
        survey.holds
    }

    pub fn diagnose(&mut self, walk: Option<Walk>) {
        let Some(case) = Case::new(&self.report, &self.evidence, walk) else { return };
        let of_a_kind = |causes: &[Find]| {
            let mut findings: Vec<Finding> = causes.iter().filter_map(|find| find(&case)).collect();
            findings.sort_by_key(|finding| Reverse(finding.bytes));
            findings
        };
        let mut findings: Vec<Finding> = LEAKS.into_iter().flat_map(of_a_kind).collect();
        self.names_a_leak = !findings.is_empty();
        findings.extend(of_a_kind(OUTSIDE));
        if !self.names_a_leak {
            findings.extend(oversized_request::find(&case));
        }
        if findings.is_empty() {
            findings.extend(does_not_fit::find(&case));
        }
        let (rates, excused) = (case.rates(), case.excused());
        (self.report.findings, self.report.excused) = (findings, excused);
        for site in self.report.sites.iter_mut().filter(|site| site.device == self.evidence.index) {
            let rate: f64 = site.stacks.iter().filter_map(|share| rates.get(&share.stack)).sum();
            site.bytes_per_step = (rate >= 1.0).then_some(rate.round() as u64);
        }
    }
}
