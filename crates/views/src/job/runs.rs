//! Tells apart the runs that have left reports in one folder, and finds the process that failed first in each.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;
use whyoom_report::{Report, Trigger};

use super::participant::{Fate, Participant, members};

/// How long after the others were last seen a new rank may start. A launcher starts all at once, and a shell loop need not.
const LATE_UNDER_A_LAUNCHER_MS: u64 = 2_000;
const LATE_OTHERWISE_MS: u64 = 300_000;
/// A killed process may have lived this much longer than its state says.
const STATE_AGE_MS: u64 = 1_500;

pub struct Run<'a> {
    /// The lead, and then the rest by rank.
    pub members: Vec<Participant<'a>>,
    pub last_seen_ms: u64,
    job: Option<&'a str>,
    ranks: FxHashSet<u32>,
}

impl<'a> Run<'a> {
    pub fn lead(&self) -> &Participant<'a> {
        &self.members[0]
    }

    fn admits(&self, member: &Participant) -> bool {
        let job = member.report.process.job.as_deref();
        let is_new_rank = !self.ranks.is_empty() && member.rank().is_some_and(|rank| !self.ranks.contains(&rank));
        let grace = match (is_new_rank, job.or(self.job)) {
            (false, _) => 0,
            (true, Some(_)) => LATE_UNDER_A_LAUNCHER_MS,
            (true, None) => LATE_OTHERWISE_MS,
        };
        job.zip(self.job).is_none_or(|(its, own)| its == own)
            && member.started_ms < self.last_seen_ms.saturating_add(grace)
    }

    fn add(&mut self, member: Participant<'a>) {
        self.job = self.job.or(member.report.process.job.as_deref());
        self.last_seen_ms = self.last_seen_ms.max(member.last_seen_ms);
        self.ranks.extend(member.rank());
        self.members.push(member);
    }

    fn put_in_order(&mut self) {
        let name = |member: &Participant<'a>| (&member.report.process.host, member.report.process.pid);
        self.members.sort_by_key(|member| (member.rank().is_none(), member.rank(), name(member)));
        let urgency = |member: &Participant| {
            let is_killed = member.report.trigger == Trigger::Killed;
            let time = member.report.unix_time_ms.saturating_add(if is_killed { STATE_AGE_MS } else { 0 });
            (member.fate(), if member.fate() == Fate::Healthy { 0 } else { time })
        };
        let all = || self.members.iter().enumerate();
        let Some((mut lead, first)) = all().min_by_key(|(_, member)| urgency(member)) else { return };
        // Of those that were killed together, the one that has something to answer for.
        if first.report.trigger == Trigger::Killed {
            let is_with_it = |member: &Participant| {
                member.report.trigger == Trigger::Killed
                    && member.report.unix_time_ms.abs_diff(first.report.unix_time_ms) <= STATE_AGE_MS
            };
            let weight = |report: &Report| {
                (report.findings.first().map(|it| it.bytes), report.host.as_ref().map(|it| it.resident_bytes))
            };
            let heaviest = all().filter(|(_, it)| is_with_it(it)).min_by_key(|(_, it)| Reverse(weight(it.report)));
            lead = heaviest.map_or(lead, |(index, _)| index);
        }
        self.members[..=lead].rotate_right(1);
    }
}

/// The runs, with the one that was seen last at the end.
pub fn runs(reports: &[Report]) -> Vec<Run<'_>> {
    let mut runs: Vec<Run> = Vec::new();
    for member in members(reports) {
        let index = runs.iter().rposition(|run| run.admits(&member)).unwrap_or_else(|| {
            runs.push(Run { members: Vec::new(), last_seen_ms: 0, job: None, ranks: FxHashSet::default() });
            runs.len() - 1
        });
        runs[index].add(member);
    }
    runs.iter_mut().for_each(Run::put_in_order);
    runs.sort_by_key(|run| run.last_seen_ms);
    runs
}

/// The report that tells most of each process of the latest run. The process that failed first leads, and the rest follow
/// by rank.
pub fn processes(reports: &[Report]) -> Vec<&Report> {
    runs(reports).pop().into_iter().flat_map(|run| run.members).map(|member| member.report).collect()
}
