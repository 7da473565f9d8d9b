//! What all the wrappers share: counting a call once when it passes several hooks, and deciding what a failure means.

use std::cell::Cell;
use std::sync::Arc;

use whyoom_core::ledger::{Context, Device, Event, Memory, PoolKind, Region, Time};
use whyoom_core::report::{Failure, Occasion};
use whyoom_core::stack::Stack;

use super::types::CUdevice;
use super::{OUT_OF_MEMORY, SUCCESS, Status};
use crate::hook::Call;
use crate::pools::pytorch;
use crate::settings::now;
use crate::watch::{self, Watch};

thread_local! {
    /// A hooked call is under way, such as the `cudaMalloc` that is now calling `cuMemAlloc`.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// What ran out of memory inside that call, where it was not the allocation itself.
    static INNER_FAILURE: Cell<Option<(&'static str, Option<Device>)>> = const { Cell::new(None) };
}

/// Forwards the call. The flag is false for a call inside another, which the outer one accounts for.
fn forward(call: Call) -> (Status, bool) {
    struct Leave(bool);
    impl Drop for Leave {
        fn drop(&mut self) {
            IS_INSIDE.set(self.0);
        }
    }
    let was_inside = Leave(IS_INSIDE.replace(true));
    if !was_inside.0 {
        INNER_FAILURE.set(None);
    }
    ((call.forward)(), !was_inside.0)
}

/// For a call that cannot run out of memory. `event` is given the time at which the call began.
pub fn on_success(call: Call, event: impl FnOnce(Time) -> Option<Event>) -> Status {
    let began = watch::protect(now);
    let (status, is_outermost) = forward(call);
    if let Some(began) = began.filter(|_| status == SUCCESS && is_outermost) {
        watch::observe(|watch| event(began).map(|event| watch.record(event)));
    }
    status
}

/// For a call that takes memory. `after` learns whether it got it; other errors are no business of the ledger's.
pub fn on_verdict(call: Call, after: impl FnOnce(&Watch, bool)) -> Status {
    let (status, is_outermost) = forward(call);
    if is_outermost && matches!(status, SUCCESS | OUT_OF_MEMORY) {
        watch::observe(|watch| after(watch, status == SUCCESS));
    }
    status
}

/// For a call that takes an unknown amount: making a context, loading code, instantiating a graph.
pub fn may_run_out(call: Call, device: Option<CUdevice>) -> Status {
    let (status, is_outermost) = forward(call);
    let device = device.and_then(|device| Device::try_from(device).ok());
    let attempt = |watch: &Watch| {
        let memory = device.or_else(|| Some(watch.driver()?.current_context()?.1)).map(Memory::Device);
        Attempt { call: call.name, memory, bytes: None, pool: PoolKind::Unpooled, stack: watch.stacks.whole() }
    };
    match (status, is_outermost) {
        (OUT_OF_MEMORY, true) => _ = watch::observe(|watch| attempt(watch).failed(watch)),
        (OUT_OF_MEMORY, false) => INNER_FAILURE.set(INNER_FAILURE.get().or(Some((call.name, device)))),
        (SUCCESS, true) => {
            _ = watch::observe(|watch| watch.retries.are_awaited().then(|| attempt(watch).succeeded(watch)))
        }
        _ => {}
    }
    status
}

/// One call for memory, whichever way it ended.
pub struct Attempt {
    pub call: &'static str,
    pub memory: Option<Memory>,
    pub bytes: Option<u64>,
    pub pool: PoolKind,
    pub stack: Arc<Stack>,
}

/// The thread's context and device. With no driver to ask, everything is put on device 0, and the report says so.
pub fn current(watch: &Watch) -> (Option<Context>, Option<Device>) {
    match watch.driver() {
        Some(driver) => driver.current_context().unzip(),
        None => (Some(Context(0)), Some(0)),
    }
}

impl Attempt {
    pub fn for_region(watch: &Watch, call: Call, memory: Option<Memory>, bytes: Option<u64>) -> Attempt {
        let stack = watch.stacks.whole();
        let is_pools = matches!(memory, Some(Memory::Device(_))) && pytorch::is_allocator(watch, stack.owner());
        Attempt {
            call: call.name,
            memory,
            bytes,
            pool: if is_pools { PoolKind::PyTorch } else { PoolKind::Unpooled },
            stack,
        }
    }

    /// Records the region, as the event that `taken` makes of it.
    pub fn took(self, watch: &Watch, bytes: u64, context: Option<Context>, taken: impl FnOnce(Region) -> Event) {
        let Some(memory) = self.memory else { return };
        let (requested, origin) =
            (self.bytes.map_or(bytes, |asked| asked.min(bytes)), watch::origin(self.stack.clone()));
        let event = taken(Region { memory, bytes, requested, context, pool: self.pool, origin });
        self.succeeded(watch);
        match memory {
            Memory::Device(device) => watch.record_on(device, event),
            _ => watch.record(event),
        }
    }

    pub fn succeeded(&self, watch: &Watch) {
        pytorch::forget_failure(watch);
        watch.retries.settle(watch, self);
    }

    pub fn failed(mut self, watch: &Watch) {
        if let Some((call, device)) = INNER_FAILURE.take() {
            let memory = device.map(Memory::Device).or(self.memory);
            self = Attempt { call, memory, bytes: None, pool: PoolKind::Unpooled, ..self };
        }
        let Attempt { call, memory, bytes, pool, stack } = self;
        if let Some(Memory::Device(device)) = memory {
            watch.record_on(device, Event::Refused { pool, device });
        }
        let failure = Failure { call: Some(call), ..Failure::new(memory, bytes, pool, watch::origin(stack)) };
        if matches!(pool, PoolKind::PyTorch | PoolKind::PyTorchAsync) {
            return pytorch::await_verdict(&failure);
        }
        pytorch::note_reported();
        watch.report(&Occasion::Oom(failure.clone()));
        watch.retries.expect(failure);
    }
}
