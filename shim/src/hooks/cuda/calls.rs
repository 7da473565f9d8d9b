//! What all the wrappers share: counting a call once when it passes several hooks, and deciding what a failure means.

use whyoom_explain::occasion::{Failure, Occasion};
use whyoom_track::ledger::{Context, Device, Event, Memory, Origin, PoolKind, Region};
use whyoom_track::time::Time;

use super::retries::RETRIES;
use super::types::CUdevice;
use crate::base::guard;
use crate::base::settings::now;
use crate::hooks::pools::scope;
use crate::hooks::pools::verdicts::VERDICTS;
use crate::hooks::pytorch::allocator;
use crate::loader::Call;
use crate::stacks;
use crate::watch::driver::{OUT_OF_MEMORY, SUCCESS, Status};
use crate::watch::{self, Watch};

per_thread! {
    /// A hooked call is under way, such as the `cudaMalloc` that is now calling `cuMemAlloc`.
    static IS_INSIDE: bool = false;
    /// What ran out of memory inside that call, where it was not the allocation itself.
    static INNER_FAILURE: Option<(&'static str, Option<Device>)> = None;
}

pub fn leave_all() {
    IS_INSIDE.set(false);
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
    let began = guard::protect(now);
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

/// For a call that takes an unknown amount: making a context or a stream, loading code, instantiating a graph.
pub fn may_run_out(call: Call, device: Option<CUdevice>) -> Status {
    judge(call, device, forward(call))
}

/// As `on_success`, for a call that may also run out.
pub fn on_success_or_running_out(call: Call, event: impl FnOnce() -> Option<Event>) -> Status {
    let (status, is_outermost) = forward(call);
    if status == SUCCESS && is_outermost {
        watch::observe(|watch| event().map(|event| watch.record(event)));
    }
    judge(call, None, (status, is_outermost))
}

/// A launch may have to load its code, or to enlarge the threads' stacks. It comes very often, so success costs nothing.
#[inline(always)]
pub fn launch(call: Call) -> Status {
    match (call.forward)() {
        OUT_OF_MEMORY if IS_INSIDE.get() => judge(call, None, (OUT_OF_MEMORY, false)),
        OUT_OF_MEMORY => {
            INNER_FAILURE.set(None);
            judge(call, None, (OUT_OF_MEMORY, true))
        }
        status => status,
    }
}

/// A capture is over once its end has been called, even if that fails.
pub fn end_capture(call: Call) -> Status {
    let (status, is_outermost) = forward(call);
    if is_outermost {
        watch::observe_if_started(|watch| watch.record(Event::CaptureEnded));
    }
    status
}

fn judge(call: Call, device: Option<CUdevice>, (status, is_outermost): (Status, bool)) -> Status {
    let device = device.and_then(|device| Device::try_from(device).ok());
    let attempt = |watch: &Watch| {
        let memory = device.map(Memory::Device).or_else(|| watch.current_device());
        Attempt::outside_pools(watch, call, memory, None)
    };
    match (status, is_outermost) {
        (OUT_OF_MEMORY, true) => _ = watch::observe(|watch| attempt(watch).failed(watch)),
        (OUT_OF_MEMORY, false) => INNER_FAILURE.set(INNER_FAILURE.get().or(Some((call.name, device)))),
        (SUCCESS, true) => _ = watch::observe(|watch| RETRIES.own().are_awaited().then(|| attempt(watch).succeeded())),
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
    pub origin: Origin,
    /// It is made inside a pool that is in `scope`, and will give its own verdict.
    pub is_in_scope: bool,
}

/// The thread's context and device. With no driver to ask, everything is put on device 0, and the report says so.
pub fn current(watch: &Watch) -> (Option<Context>, Option<Device>) {
    match watch.driver() {
        Some(driver) => driver.current_context().unzip(),
        None => (Some(Context(0)), Some(0)),
    }
}

impl Attempt {
    pub fn outside_pools(watch: &Watch, call: Call, memory: Option<Memory>, bytes: Option<u64>) -> Attempt {
        let origin = stacks::origin(watch.stacks.whole());
        Attempt { call: call.name, memory, bytes, pool: PoolKind::Unpooled, origin, is_in_scope: false }
    }

    pub fn for_region(watch: &Watch, call: Call, memory: Option<Memory>, bytes: Option<u64>) -> Attempt {
        let is_pytorchs =
            |caller: Option<&_>| matches!(memory, Some(Memory::Device(_))) && allocator::is_allocator(caller);
        // CuPy's pool may draw on PyTorch's.
        if let Some(inside) = scope::current().filter(|_| !is_pytorchs(watch.stacks.caller())) {
            let (pool, origin) = (inside.pool(memory), inside.origin(watch, true).0);
            let pool = if pool.is_async() { PoolKind::Unpooled } else { pool };
            return Attempt { call: call.name, memory, bytes, pool, origin, is_in_scope: true };
        }
        let attempt = Attempt::outside_pools(watch, call, memory, bytes);
        if is_pytorchs(attempt.origin.stack.pytorchs_allocator()) {
            Attempt { pool: PoolKind::PyTorch, ..attempt }
        } else {
            attempt
        }
    }

    /// Records the region, as the event that `taken` makes of it.
    pub fn took(self, watch: &Watch, bytes: u64, context: Option<Context>, taken: impl FnOnce(Region) -> Event) {
        let Some(memory) = self.memory else { return };
        let (requested, origin) = (self.bytes.map_or(bytes, |asked| asked.min(bytes)), self.origin.clone());
        let event = taken(Region { memory, bytes, requested, context, pool: self.pool, origin });
        self.succeeded();
        match memory {
            Memory::Device(device) => watch.record_on(device, event),
            _ => watch.record(event),
        }
    }

    pub fn succeeded(&self) {
        allocator::forget_failure();
        if self.is_in_scope {
            scope::note_answer(self.memory, false);
            VERDICTS.own().went_on(&self.origin);
        }
        RETRIES.own().settle(self.call, self.memory, self.bytes, &self.origin.stack);
    }

    pub fn failed(mut self, watch: &Watch) {
        if let Some((call, device)) = INNER_FAILURE.take() {
            let memory = device.map(Memory::Device).or(self.memory);
            self = Attempt { call, memory, bytes: None, pool: PoolKind::Unpooled, is_in_scope: false, ..self };
        }
        let Attempt { call, memory, bytes, pool, origin, is_in_scope } = self;
        if let Some(Memory::Device(device)) = memory {
            watch.record_on(device, Event::Refused { pool, device });
        }
        if is_in_scope {
            return scope::note_answer(memory, true);
        }
        let is_opaque = origin.stack.framework().is_some_and(watch::is_opaque);
        let wants_addresses = call == "cuMemAddressReserve";
        let failure = Failure {
            call: Some(call),
            is_opaque: is_opaque || wants_addresses,
            ..Failure::new(memory, bytes, pool, origin)
        };
        if matches!(pool, PoolKind::PyTorch | PoolKind::PyTorchAsync) {
            return allocator::await_verdict(&failure);
        }
        allocator::note_reported();
        let note = "That call takes addresses and no memory. It fails under ulimit -v, or once all the addresses are reserved.";
        watch.report_noting(&Occasion::Oom(failure.clone()), |_| wants_addresses.then(|| note.into()));
        RETRIES.own().expect(failure);
    }
}
