//! A request that has failed is reported before it returns, since the job may abort next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use whyoom_core::host::MIB;
use whyoom_core::report::{Reason, Refusal};
use whyoom_core::stack::Stack;

use super::lookout::{Lookout, with_lookout};
use super::{enter, is_owner, sampler};
use crate::memory;
use crate::settings::now;
use crate::unnoticed::SafeIo;
use crate::watch::{self, lock};

const LONGEST_WAIT: Duration = Duration::from_secs(5);
const QUIET_AFTER_A_REPORT: Duration = Duration::from_secs(60);
const MOST_IN_THAT_TIME: usize = 4;
const ADDRESSES_FOR_FILES: usize = 1 << 20;

/// A job that is out of memory fails again and again as it unwinds, so small requests count as one whatever their stacks.
#[derive(Default)]
pub struct Recent(Vec<(Instant, Option<Arc<Stack>>)>);

#[cold]
#[inline(never)]
pub fn of_allocation(call: &'static str, bytes: usize, caller: usize) {
    // A request for nothing may be answered with null.
    if bytes > 0 {
        enter(caller, || report(Reason::FailedAllocation, call, bytes as u64));
    }
}

pub fn of_shared_memory(call: &'static str, bytes: u64) {
    enter(0, || report(Reason::SharedMemory, call, bytes));
}

fn report(reason: Reason, call: &'static str, bytes: u64) {
    if !is_owner() || !memory::prepare() {
        return;
    }
    let (sampler, failed_at, _safe) = (sampler(), now(), SafeIo::begin());
    let stack = sampler.stacks.whole();
    {
        let (Recent(recent), key) = (&mut *lock(&sampler.failures), (bytes >= MIB).then(|| stack.clone()));
        recent.retain(|(time, _)| time.elapsed() < QUIET_AFTER_A_REPORT);
        if recent.len() >= MOST_IN_THAT_TIME || recent.iter().any(|(_, other)| *other == key || key.is_none()) {
            return;
        }
        recent.push((Instant::now(), key));
    }
    let refusal = Refusal { call, bytes, origin: watch::origin(stack) };
    memory::on_own_stack(|| {
        with_lookout(sampler, LONGEST_WAIT, |lookout| {
            let lookout = lookout.get_or_insert_with(Lookout::new);
            lookout.observe(sampler, Some(failed_at));
            memory::with_addresses(ADDRESSES_FOR_FILES, || lookout.report(sampler, reason, Some(&refusal), false));
        });
    });
}
