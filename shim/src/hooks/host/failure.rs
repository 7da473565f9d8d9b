//! A request that has failed. Near the limit it is reported before it returns, since the job may abort next.
//!
//! Far from the limit it may be a probe, or a sparse map that is never filled. Its report is then held, and is published only
//! if the process soon ends badly.

use std::time::{Duration, Instant};

use whyoom_explain::assemble::Refusal;
use whyoom_report::Reason;
use whyoom_report::units::MIB;

use super::crashes;
use super::held::{Provisional, RECENT};
use super::lookout::{Lookout, with_lookout};
use super::owner::is_owner;
use super::reports::publish_sketch;
use super::sampler::{enter, sampler};
use crate::base::locks::lock;
use crate::base::memory;
use crate::base::safe_io::SafeIo;
use crate::base::settings::now;
use crate::stacks;
use crate::watch::python_exit;

const LONGEST_WAIT: Duration = Duration::from_secs(5);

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

fn report(reason: Reason, call: &'static str, bytes: u64, is_sure: bool) {
    let Some(sampler) = is_owner().then(sampler).flatten() else { return };
    let (failed_at, _safe) = (now(), SafeIo::begin());
    let stack = sampler.stacks.whole();
    let request = ((bytes >= MIB).then(|| stack.clone()), bytes);
    if !lock(RECENT.own()).is_worth_a_look(&request) {
        return;
    }
    // A prompt catches every exception.
    let (is_sure, refusal) =
        (is_sure || stack.is_interactive(), Refusal { call, bytes, origin: stacks::origin(stack) });
    memory::on_own_stack(|| {
        let sketch = with_lookout(LONGEST_WAIT, |lookout| {
            let lookout = lookout.get_or_insert_with(Lookout::new);
            lookout.observe(sampler, Some(failed_at));
            lookout.sketch_for(sampler, reason, Some(&refusal))
        })?;
        let is_short = sketch.report.host.as_ref()?.is_near_its_limit() && reason == Reason::FailedAllocation;
        if is_sure || is_short {
            lock(RECENT.own()).reports.push((Instant::now(), request.0));
            lock(RECENT.own()).held = None;
            publish_sketch(sketch);
        } else {
            lock(RECENT.own()).held = Some(Provisional { sketch, reason, request, time: Instant::now() });
            crashes::arm();
            python_exit::watch_soon(&sampler.stacks.python);
        }
        Some(())
    });
}
