//! The end of a context frees its regions. To record that twice does no harm, so these hooks count at any depth.

use whyoom_track::ledger::{Context, Device, Event};
use whyoom_track::time::Time;

use super::calls::{self, may_run_out};
use super::types::{CUdevice, read};
use crate::base::guard;
use crate::base::settings::now;
use crate::loader::Call;
use crate::watch::driver::{SUCCESS, Status};
use crate::watch::{self, Watch};

fn ending(call: Call, event: impl FnOnce(&Watch, Time) -> Option<Event>) -> Status {
    let began = guard::protect(now);
    let status = (call.forward)();
    if status == SUCCESS {
        watch::observe_if_started(|watch| event(watch, began?).map(|event| watch.record(event)));
    }
    status
}

pub fn create(call: Call, out: *mut u64, device: CUdevice) -> Status {
    let status = may_run_out(call, Some(device));
    if status == SUCCESS {
        watch::observe(|watch| read(out).map(|context| watch.record(Event::ContextCreated(Context(context)))));
    }
    status
}

pub fn destroy(call: Call, context: u64) -> Status {
    ending(call, |_, began| Some(Event::ContextDestroyed { context: Context(context), began }))
}

pub fn reset(call: Call, device: Option<CUdevice>) -> Status {
    ending(call, |_, began| Some(Event::PrimaryContextReset { device: device?.try_into().ok()?, began }))
}

/// A thread with no context yet does not show its device, and then the driver's hook inside the call does the work.
pub fn reset_current(call: Call) -> Status {
    reset(call, watch::observe_if_started(|watch| calls::current(watch).1?.try_into().ok()).flatten())
}

/// Only the last release ends the context, and only the driver knows which that is.
pub fn release(call: Call, device: CUdevice) -> Status {
    ending(call, |watch, began| {
        let device = Device::try_from(device).ok()?;
        (!watch.driver()?.has_primary_context(device)?).then_some(Event::PrimaryContextReset { device, began })
    })
}
