//! The report of a failed request that may have been harmless. It is published only if the process soon ends badly.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use whyoom_explain::assemble::Sketch;
use whyoom_report::Reason;
use whyoom_track::stack::Stack;

use super::owner::is_owner;
use super::reports::publish_sketch;
use super::thread::ThreadCounts;
use crate::base::locks::try_lock_for;
use crate::base::per_process::PerProcess;
use crate::base::{guard, memory};

const QUIET_AFTER_A_REPORT: Duration = Duration::from_secs(60);
const MOST_REPORTS_IN_THAT_TIME: usize = 4;
const MOST_LOOKS_IN_THAT_TIME: usize = 64;
/// A job that has run on for longer has got over the failure.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// A job that is out of memory fails again and again as it unwinds, so small requests count as one whatever their stacks.
type Key = Option<Arc<Stack>>;

#[derive(Default)]
pub struct Recent {
    pub(super) reports: Vec<(Instant, Key)>,
    looks: Vec<Instant>,
    pub(super) held: Option<Provisional>,
}

pub static RECENT: PerProcess<Mutex<Recent>> = PerProcess::new();

pub struct Provisional {
    pub(super) sketch: Sketch,
    pub(super) reason: Reason,
    pub(super) request: (Key, u64),
    pub(super) time: Instant,
}

impl Recent {
    pub(super) fn is_worth_a_look(&mut self, request: &(Key, u64)) -> bool {
        self.reports.retain(|(time, _)| time.elapsed() < QUIET_AFTER_A_REPORT);
        self.looks.retain(|time| time.elapsed() < QUIET_AFTER_A_REPORT);
        let is_reported = self.reports.iter().any(|(_, key)| *key == request.0 || request.0.is_none());
        if is_reported || self.reports.len() >= MOST_REPORTS_IN_THAT_TIME || self.looks.len() >= MOST_LOOKS_IN_THAT_TIME
        {
            self.held = self
                .held
                .take()
                .filter(|held| held.request == *request)
                .map(|held| Provisional { time: Instant::now(), ..held });
            return false;
        }
        self.looks.push(Instant::now());
        true
    }
}

/// It may be called from a signal handler, on a thread that was stopped anywhere.
fn settle(is_the_cause: impl FnOnce(&Provisional) -> bool) -> bool {
    let settle = |recent| {
        let mut recent: MutexGuard<Recent> = try_lock_for(recent, Duration::from_millis(100))?;
        (recent.held.is_some() && memory::is_free_for_a_handler()).then_some(())?;
        let held = recent.held.take().filter(is_the_cause)?;
        drop(recent);
        memory::on_own_stack(|| publish_sketch(held.sketch))
    };
    let recent = RECENT.get().filter(|_| is_owner() && !ThreadCounts::own().is_locked_out());
    recent.and_then(|recent| guard::protect(|| settle(recent))?).is_some()
}

/// The process is ending with an error, or on this signal. Returns whether there was a report.
pub fn publish_held(signal: Option<c_int>) -> bool {
    settle(|held| match held.reason {
        Reason::SharedMemory => signal == Some(libc::SIGBUS),
        _ => held.time.elapsed() < LONGEST_HOLD,
    })
}

pub fn on_uncaught_exception(is_about_memory: bool) {
    settle(|held| is_about_memory && held.reason == Reason::FailedAllocation);
}
