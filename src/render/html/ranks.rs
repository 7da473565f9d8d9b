//! The processes of a job, side by side.

use serde::Serialize;

use super::ledger::Ledger;
use super::memory;
use super::view::who;
use crate::render::verdict;
use crate::report::{Report, Timeline};

const SPARK_POINTS: usize = 24;

/// Each process has the view of the same index.
#[derive(Serialize)]
pub struct Ranks {
    processes: Vec<Rank>,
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
    pub fn of(processes: &[&Report]) -> Self {
        Ranks { processes: processes.iter().map(|report| rank(report)).collect() }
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
