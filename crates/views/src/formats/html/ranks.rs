//! The processes of a job, side by side.

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyoom_explain::text::findings::verdict;
use whyoom_report::{Cause, Report, Timeline};

use super::ledger::Ledger;
use super::memory;
use super::view::who;
use crate::formats::text::{describe, names, story};
use crate::job::{self, Participant, Run, Tenant};

const SPARK_POINTS: usize = 24;

/// Each process has the view of the same index.
#[derive(Serialize)]
pub struct Ranks {
    processes: Vec<Rank>,
    groups: Vec<Group>,
    /// The findings that concern the job as a whole: each a view, and one of its findings.
    shared: Vec<(usize, usize)>,
    gpus: Vec<Gpu>,
}

/// The processes that have one trouble.
#[derive(Serialize)]
struct Group {
    names: String,
    story: String,
    view: usize,
}

#[derive(Serialize)]
struct Gpu {
    name: String,
    total: Option<u64>,
    /// Each with its rank, its bytes, and who it is.
    tenants: Vec<(Option<u32>, Option<u64>, String)>,
}

#[derive(Serialize)]
struct Rank {
    rank: Option<u32>,
    name: String,
    verdict: Option<String>,
    ledger: Option<Ledger>,
    /// The peak in each of a few equal stretches of time.
    spark: Vec<u64>,
}

impl Ranks {
    pub fn of(run: &Run) -> Self {
        let shared = run.members.iter().enumerate().filter_map(|(view, member)| {
            Some((view, member.report.findings.iter().position(|finding| finding.cause == Cause::WrongDevice)?))
        });
        Ranks {
            processes: run.members.iter().map(|member| rank(member.report)).collect(),
            groups: groups(run),
            shared: shared.collect(),
            gpus: job::gpus(run).iter().map(gpu).collect(),
        }
    }
}

/// The gravest come first.
fn groups(run: &Run) -> Vec<Group> {
    let mut by_story = FxHashMap::<String, (usize, Vec<&Participant>)>::default();
    for (view, member) in run.members.iter().enumerate() {
        by_story.entry(story(member.report)).or_insert((view, Vec::new())).1.push(member);
    }
    let group = |(story, (view, members)): (_, (_, Vec<_>))| Group { names: names(&members), story, view };
    let mut groups: Vec<Group> = by_story.into_iter().map(group).collect();
    groups.sort_by_key(|group| (run.members[group.view].fate(), group.view));
    groups
}

fn gpu(gpu: &job::Gpu) -> Gpu {
    let tenant = |tenant: &Tenant| (tenant.rank, tenant.bytes, describe(tenant));
    Gpu {
        name: format!("{} on {}", gpu.device.uuid.as_deref().unwrap_or("A GPU of unknown UUID"), gpu.host),
        total: gpu.device.total_bytes,
        tenants: gpu.tenants.iter().map(tenant).collect(),
    }
}

fn rank(report: &Report) -> Rank {
    let key = memory::keys(report).first().copied();
    let timeline = report.timelines.iter().find(|it| Some((it.memory, it.device)) == key);
    Rank {
        rank: report.process.rank,
        name: who(&report.process),
        verdict: verdict(report),
        ledger: key.and_then(|key| memory::ledger(report, key)),
        spark: timeline.map(spark).unwrap_or_default(),
    }
}

fn spark(timeline: &Timeline) -> Vec<u64> {
    let [first, .., last] = timeline.seconds[..] else { return Vec::new() };
    let mut peaks = [None; SPARK_POINTS];
    for (at, &bytes) in timeline.seconds.iter().zip(&timeline.peak_bytes) {
        let stretch = (((at - first) / (last - first) * SPARK_POINTS as f64) as usize).min(SPARK_POINTS - 1);
        peaks[stretch] = peaks[stretch].max(Some(bytes));
    }
    let held = peaks.into_iter().scan(0, |before, peak| {
        *before = peak.unwrap_or(*before);
        Some(*before)
    });
    held.collect()
}
