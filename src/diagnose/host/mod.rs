//! Names the causes in host RAM. Each has its file, and is a pure function of a report.

mod copy_on_write;
mod fragmentation;
mod leak;
mod limit;
mod pinned_growth;
mod shared_memory_full;

use std::cmp::Reverse;

use crate::report::{Climb, Finding, Frame, Host, MemoryKind, Reason, Report, Rise, Site, StepKind, Trigger};
use crate::units::{Bytes, Seconds};

type Cause = fn(&Case) -> Option<Finding>;

const GROWTH: [Cause; 6] =
    [leak::at_a_site, leak::elsewhere, leak::in_others, pinned_growth::find, fragmentation::find, copy_on_write::find];

struct Case<'a> {
    report: &'a Report,
    host: &'a Host,
}

pub fn findings(report: &Report) -> Vec<Finding> {
    let Some(host) = report.host.as_ref().filter(|host| !host.has_crashed_for_another_reason()) else {
        return Vec::new();
    };
    let case = Case { report, host };
    let mut growth: Vec<Finding> = GROWTH.iter().filter_map(|find| find(&case)).collect();
    growth.sort_by_key(|finding| Reverse(finding.bytes));
    let explained = growth.iter().fold(0, |sum: u64, finding| sum.saturating_add(finding.bytes));
    let limit = (explained < host.job_bytes / 4).then(|| limit::find(&case)).flatten();
    shared_memory_full::find(&case).into_iter().chain(limit::oversized(&case)).chain(growth).chain(limit).collect()
}

impl Case<'_> {
    /// Whether the job has come to an end of its memory, or is about to.
    fn is_short(&self) -> bool {
        self.host.reason == Some(Reason::FailedAllocation)
            || self.host.ending.is_some_and(|ending| ending.by_oom_killer)
            || self.host.is_near_its_limit()
    }

    /// Whether memory that no longer rises is worth naming.
    fn is_at_an_end(&self) -> bool {
        self.is_short() || self.report.trigger == Trigger::Killed || self.host.killed_child.is_some()
    }

    fn sites(&self, memory: MemoryKind) -> impl Iterator<Item = &Site> {
        self.report.sites.iter().filter(move |site| site.memory == memory)
    }

    /// The site that has risen most, if that is a share of the process that matters.
    fn climber(&self, memory: MemoryKind) -> Option<(&Site, Climb)> {
        let climbers = self.sites(memory).filter_map(|site| Some((site, site.climb?)));
        climbers.max_by_key(|(_, climb)| climb.bytes).filter(|(_, climb)| climb.bytes >= self.host.resident_bytes / 50)
    }

    /// The frames of the site's largest stack, Python's first.
    fn frames(&self, site: &Site) -> impl Iterator<Item = &Frame> {
        let stack = site.stacks.first().map(|share| &self.report.stacks[share.stack]);
        stack.into_iter().flat_map(|stack| stack.python.iter().chain(&stack.native)).map(|&id| &self.report.frames[id])
    }

    /// `rose by 1.20GiB in 35 s, 35.10MiB a second, which leaves about 80 s`
    fn rose(&self, climb: &Climb) -> String {
        let left = self.rise(climb).seconds_left.filter(|&seconds| seconds > 0);
        let left = left.map_or(String::new(), |left| format!(", which leaves about {}", Seconds(left as f64)));
        format!(
            "rose by {} in {}, {} a second{left}",
            Bytes(climb.bytes),
            Seconds(climb.seconds),
            Bytes(climb.bytes_per_second)
        )
    }

    fn rise(&self, climb: &Climb) -> Rise {
        let is_over =
            self.report.trigger == Trigger::Killed || self.report.request.is_some() || self.host.killed_child.is_some();
        let left =
            self.host.limit.as_ref().filter(|_| !is_over).and_then(|it| it.room().checked_div(climb.bytes_per_second));
        let (bytes_per_step, steps) = (climb.bytes_per_second, climb.seconds.ceil() as u64);
        Rise { bytes_per_step, steps, step_kind: StepKind::Second, steps_left: left, seconds_left: left }
    }
}

fn finding(cause: &str, is_certain: bool, bytes: u64, evidence: String, fix: &str) -> Finding {
    let confidence = if is_certain { "certain" } else { "likely" }.into();
    Finding { cause: cause.into(), confidence, bytes, evidence, fix: fix.into(), ..Finding::default() }
}
