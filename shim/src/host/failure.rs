//! A request that has failed. Near the limit it is reported before it returns, since the job may abort next.
//!
//! Far from the limit it may be a probe, or a sparse map that is never filled. Its report is then held, and is published only
//! if the process soon ends badly.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use whyoom_explain::assemble::{Refusal, Sketch};
use whyoom_report::Reason;
use whyoom_report::units::MIB;
use whyoom_track::stack::Stack;

use super::lookout::{self, Lookout, with_lookout};
use super::thread::Thread;
use super::{SAMPLER, Sampler, crashes, enter, is_owner, sampler};
use crate::settings::now;
use crate::unnoticed::{SafeIo, try_lock_for};
use crate::watch::{self, lock};
use crate::{memory, python_exit};

const LONGEST_WAIT: Duration = Duration::from_secs(5);
const QUIET_AFTER_A_REPORT: Duration = Duration::from_secs(60);
const MOST_REPORTS_IN_THAT_TIME: usize = 4;
const MOST_LOOKS_IN_THAT_TIME: usize = 64;
const ADDRESSES_FOR_FILES: usize = 1 << 20;
/// A job that has run on for longer has got over the failure.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// A job that is out of memory fails again and again as it unwinds, so small requests count as one whatever their stacks.
type Key = Option<Arc<Stack>>;

#[derive(Default)]
pub struct Recent {
    reports: Vec<(Instant, Key)>,
    looks: Vec<Instant>,
    held: Option<Provisional>,
}

struct Provisional {
    sketch: Sketch,
    reason: Reason,
    request: (Key, u64),
    time: Instant,
}

#[cold]
#[inline(never)]
pub fn of_allocation(call: &'static str, bytes: usize, caller: usize) {
    // A request for nothing may be answered with null.
    if bytes > 0 {
        enter(caller, || report(Reason::FailedAllocation, call, bytes as u64, false));
    }
}

/// A map that `/dev/shm` has no room for succeeds all the same, and the first write beyond the room raises SIGBUS.
pub fn of_shared_map(missing: u64) {
    enter(0, || report(Reason::SharedMemory, "mmap", missing, false));
}

/// It is most often a loader's worker, which hands its error to the parent and then ends well.
pub fn of_shared_file(bytes: u64) {
    enter(0, || report(Reason::SharedMemory, "posix_fallocate", bytes, true));
}

impl Recent {
    fn is_worth_a_look(&mut self, request: &(Key, u64)) -> bool {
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

fn report(reason: Reason, call: &'static str, bytes: u64, is_sure: bool) {
    let Some(sampler) = is_owner().then(sampler).flatten() else { return };
    let (failed_at, _safe) = (now(), SafeIo::begin());
    let stack = sampler.stacks.whole();
    let request = ((bytes >= MIB).then(|| stack.clone()), bytes);
    if !lock(&sampler.failures).is_worth_a_look(&request) {
        return;
    }
    // A prompt catches every exception.
    let (is_sure, refusal) = (is_sure || stack.is_interactive(), Refusal { call, bytes, origin: watch::origin(stack) });
    memory::on_own_stack(|| {
        let sketch = with_lookout(sampler, LONGEST_WAIT, |lookout| {
            let lookout = lookout.get_or_insert_with(Lookout::new);
            lookout.observe(sampler, Some(failed_at));
            lookout.sketch_for(sampler, reason, Some(&refusal))
        })?;
        let is_short = sketch.report.host.as_ref()?.is_near_its_limit() && reason == Reason::FailedAllocation;
        if is_sure || is_short {
            lock(&sampler.failures).reports.push((Instant::now(), request.0));
            lock(&sampler.failures).held = None;
            publish(sketch);
        } else {
            lock(&sampler.failures).held = Some(Provisional { sketch, reason, request, time: Instant::now() });
            crashes::arm();
            python_exit::watch_soon(&sampler.stacks);
        }
        Some(())
    });
}

fn publish(sketch: Sketch) {
    memory::with_addresses(ADDRESSES_FOR_FILES, || lookout::publish(&lookout::finish(sketch)));
}

/// It may be called from a signal handler, on a thread that was stopped anywhere.
fn settle(is_the_cause: impl FnOnce(&Provisional) -> bool) -> bool {
    let settle = |sampler: &Sampler| {
        let mut recent = try_lock_for(&sampler.failures, Duration::from_millis(100))?;
        (recent.held.is_some() && memory::is_free_for_a_handler()).then_some(())?;
        let held = recent.held.take().filter(is_the_cause)?;
        drop(recent);
        memory::on_own_stack(|| publish(held.sketch))
    };
    let sampler = SAMPLER.get().filter(|_| is_owner() && !Thread::own().is_locked_out());
    sampler.and_then(|sampler| watch::protect(|| settle(sampler))?).is_some()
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
