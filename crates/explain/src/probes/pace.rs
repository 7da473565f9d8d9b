//! Keeps a reading whose cost depends on the job to a fixed share of one core.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

#[derive(Default)]
pub struct Pace {
    latest: Option<(Instant, Duration)>,
}

impl Pace {
    /// Runs `work` unless less than `ratio` times the CPU time of its latest run has passed since.
    pub fn run<T>(&mut self, ratio: u32, work: impl FnOnce() -> T) -> Option<T> {
        if self.latest.is_some_and(|(ended, took)| ended.elapsed() < took * ratio) {
            return None;
        }
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (began, result) = (cpu_time(), work());
        self.latest = Some((Instant::now(), cpu_time().saturating_sub(began)));
        Some(result)
    }
}
