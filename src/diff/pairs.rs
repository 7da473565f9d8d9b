//! Chooses what to compare: which process with which, and which report of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::job;
use crate::report::{Finding, Process, Report, Trigger};

/// One process.
pub struct Side<'a> {
    /// The report that tells most.
    lead: &'a Report,
    /// Oldest first.
    reports: Vec<&'a Report>,
}

impl<'a> Side<'a> {
    pub fn latest(&self, trigger: Trigger) -> Option<&'a Report> {
        self.reports.iter().copied().rfind(|report| report.trigger == trigger)
    }

    /// A leak that was warned of is gone by the time of the exit.
    pub fn findings(&self) -> &'a [Finding] {
        let reports = [self.lead].into_iter().chain(self.reports.iter().rev().copied());
        reports.map(|report| &report.findings[..]).find(|findings| !findings.is_empty()).unwrap_or_default()
    }
}

/// Newest first, since a folder may hold earlier runs too.
fn sides(reports: &[Report]) -> Vec<Side<'_>> {
    let mut by_process: BTreeMap<_, Vec<&Report>> = BTreeMap::new();
    for report in reports {
        by_process.entry((&report.process.host, report.process.pid)).or_default().push(report);
    }
    let side = |lead: &'_ Report| by_process[&(&lead.process.host, lead.process.pid)].clone();
    let mut sides: Vec<Side> =
        job::processes(reports).into_iter().map(|lead| Side { lead, reports: side(lead) }).collect();
    sides.sort_by_key(|side| Reverse(side.lead.unix_time_ms));
    sides
}

/// By rank and command, and then by rank alone. Also returns the processes that are left over in each run.
pub fn pair<'a>(before: &'a [Report], after: &'a [Report]) -> (Vec<[Side<'a>; 2]>, [Vec<&'a Process>; 2]) {
    let rules: [fn(&Process, &Process) -> bool; 2] =
        [|a, b| a.rank == b.rank && a.command == b.command, |a, b| a.rank == b.rank];
    let (mut before, mut after, mut pairs) = (sides(before), sides(after), Vec::new());
    for is_alike in rules {
        for old in std::mem::take(&mut before) {
            match after.iter().position(|new| is_alike(&old.lead.process, &new.lead.process)) {
                Some(index) => pairs.push([old, after.remove(index)]),
                None => before.push(old),
            }
        }
    }
    // Such as two ranks of one job.
    if pairs.is_empty() && !before.is_empty() && !after.is_empty() {
        pairs.push([before.remove(0), after.remove(0)]);
    }
    pairs.sort_by_key(|[old, _]| old.lead.process.rank);
    (pairs, [before, after].map(|rest| rest.iter().map(|side| &side.lead.process).collect()))
}

/// Reports with one trigger, where the earlier run's lead has its like.
pub fn alike<'a>(before: &Side<'a>, after: &Side<'a>) -> (&'a Report, &'a Report) {
    let is_alike = before.lead.trigger == after.lead.trigger || after.lead.request.is_some();
    (before.lead, after.latest(before.lead.trigger).filter(|_| !is_alike).unwrap_or(after.lead))
}
