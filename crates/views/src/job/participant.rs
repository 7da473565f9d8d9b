//! One process, with all its reports.

use rustc_hash::FxHashMap;
use whyoom_report::{Outcome, Report, Trigger};

/// Its reports agree on when it started but for rounding. A container that is restarted has the same name and process id.
const START_SLACK_MS: u64 = 20;
/// A launcher kills a rank that has failed and hangs. A kill that comes later than this has a cause of its own.
const KILL_AFTER_OOM_MS: u64 = 60_000;

/// The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Failed,
    Recovered,
    Warned,
    Healthy,
}

impl Fate {
    pub fn of(report: &Report) -> Fate {
        match (report.trigger, report.request.as_ref().map(|request| request.outcome)) {
            (_, Some(Some(Outcome::Caught))) => Fate::Recovered,
            (Trigger::Killed, _) | (_, Some(_)) => Fate::Failed,
            (Trigger::Growth | Trigger::Host | Trigger::Watermark, _) => Fate::Warned,
            _ if !report.findings.is_empty() => Fate::Warned,
            _ => Fate::Healthy,
        }
    }
}

pub struct Participant<'a> {
    /// The process's report that tells most.
    pub report: &'a Report,
    /// That report's index among all that were read.
    pub index: usize,
    pub reports: usize,
    pub started_ms: u64,
    pub last_seen_ms: u64,
}

impl<'a> Participant<'a> {
    pub fn fate(&self) -> Fate {
        Fate::of(self.report)
    }

    pub fn rank(&self) -> Option<u32> {
        self.report.process.rank
    }

    fn is_author_of(&self, report: &Report) -> bool {
        self.started_ms.abs_diff(started_ms(report)) <= START_SLACK_MS
            && self.rank().zip(report.process.rank).is_none_or(|(own, other)| own == other)
    }

    fn add(&mut self, index: usize, later: &'a Report) {
        let is_fatal = self.report.request.as_ref().is_some_and(|request| request.outcome == Some(Outcome::Fatal));
        let is_sequel = later.trigger == Trigger::Killed
            && self.report.request.is_some()
            && self.fate() == Fate::Failed
            && (is_fatal || later.unix_time_ms - self.report.unix_time_ms < KILL_AFTER_OOM_MS);
        // A state has no chunks.
        let is_plainer = later.trigger == Trigger::Running && Fate::of(later) == self.fate();
        if Fate::of(later) <= self.fate() && !is_sequel && !is_plainer {
            (self.report, self.index) = (later, index);
        }
        (self.reports, self.last_seen_ms) = (self.reports + 1, later.unix_time_ms);
    }
}

fn started_ms(report: &Report) -> u64 {
    report.unix_time_ms.saturating_sub((report.seconds * 1000.0) as u64)
}

/// In the order that they started.
pub fn members(reports: &[Report]) -> Vec<Participant<'_>> {
    let mut in_order: Vec<(usize, &Report)> = reports.iter().enumerate().collect();
    in_order.sort_by_key(|(_, report)| report.unix_time_ms);
    let mut namesakes: FxHashMap<(&str, u32), Vec<Participant>> = FxHashMap::default();
    for (index, report) in in_order {
        let namesakes = namesakes.entry((&report.process.host, report.process.pid)).or_default();
        match namesakes.iter_mut().rfind(|member| member.is_author_of(report)) {
            Some(member) => member.add(index, report),
            None => {
                let (started_ms, last_seen_ms) = (started_ms(report), report.unix_time_ms);
                namesakes.push(Participant { report, index, reports: 1, started_ms, last_seen_ms });
            }
        }
    }
    let mut members: Vec<Participant> = namesakes.into_values().flatten().collect();
    members.sort_by_key(|member| (member.started_ms, member.index));
    members
}
