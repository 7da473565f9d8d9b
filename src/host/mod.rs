//! Host RAM. docs/host.md describes what is sampled, how the limit is found, and when a report is written.
//!
//! ```text
//! hook -> stride -> heap --+
//! /proc, cgroups ----------+-> monitor -> report without symbols -> alarms -> `host` report
//! the ledger's outline ----+                                     -> state on disk -> `killed` report
//! ```

pub mod alarms;
pub mod cgroup;
pub mod heap;
pub mod limit;
pub mod monitor;
pub mod procfs;
mod series;
mod sites;
pub mod state;
pub mod stride;
pub mod tree;

use std::time::{Duration, Instant};

pub const MIB: u64 = 1 << 20;

/// Keeps a reading whose cost depends on the job to a fixed share of one core.
#[derive(Default)]
pub struct Pace {
    latest: Option<(Instant, Duration)>,
}

impl Pace {
    /// Runs `work` unless less than `ratio` times its latest duration has passed since.
    pub fn run<T>(&mut self, ratio: u32, work: impl FnOnce() -> T) -> Option<T> {
        if self.latest.is_some_and(|(ended, took)| ended.elapsed() < took * ratio) {
            return None;
        }
        let began = Instant::now();
        let result = work();
        self.latest = Some((Instant::now(), began.elapsed()));
        Some(result)
    }
}
