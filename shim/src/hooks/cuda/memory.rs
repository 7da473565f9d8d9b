//! Memory that has an address from the start: plain, pitched, managed, pinned and async.

use whyoom_track::ledger::{Chunk, DriverPool, Event, Key, Memory, PoolKind};

use super::calls::{self, Attempt, on_success, on_verdict};
use super::types::{cudaExtent, cudaPitchedPtr, read};
use crate::hooks::pools::scope::{self, Way};
use crate::hooks::pytorch::{self, allocator};
use crate::hooks::xla::shapes;
use crate::loader::Call;
use crate::stacks;
use crate::watch::driver::Status;
use crate::watch::{self, Watch};

/// A region that lasts no longer than the thread's context. `place` is `None` for the context's device.
/// `result` gives the key and the size, and is asked only after a success.
pub fn in_context(
    call: Call,
    place: Option<Memory>,
    requested: impl FnOnce() -> Option<u64>,
    result: impl FnOnce() -> Option<(Key, u64)>,
) -> Status {
    on_verdict(call, |watch, has_succeeded| {
        let (context, device) = calls::current(watch);
        let attempt = || Attempt::for_region(watch, call, place.or(device.map(Memory::Device)), requested());
        if !has_succeeded {
            attempt().failed(watch);
        } else if let Some((key, bytes)) = result().filter(|&(key, bytes)| key != Key::Address(0) && bytes > 0) {
            if let Some((context, device)) = context.zip(device).filter(|_| place.is_some()) {
                watch.record(Event::ContextUsed { context, device });
            }
            attempt().took(watch, bytes, context, |region| Event::RegionTaken { key, region });
        }
    })
}

fn linear(call: Call, place: Option<Memory>, bytes: usize, address: impl FnOnce() -> Option<u64>) -> Status {
    in_context(call, place, || Some(bytes as u64), || Some((Key::Address(address()?), bytes as u64)))
}

pub fn device(call: Call, out: *mut u64, bytes: usize) -> Status {
    linear(call, None, bytes, || read(out))
}

pub fn managed(call: Call, out: *mut u64, bytes: usize) -> Status {
    linear(call, Some(Memory::Managed), bytes, || read(out))
}

pub fn pinned(call: Call, bytes: usize, address: impl FnOnce() -> Option<u64>) -> Status {
    linear(call, Some(Memory::Pinned), bytes, address)
}

pub fn pitched(
    call: Call,
    width: usize,
    rows: usize,
    address_and_pitch: impl FnOnce() -> Option<(u64, usize)>,
) -> Status {
    let size = |row: usize| Some(row.checked_mul(rows)? as u64);
    let result = || address_and_pitch().and_then(|(address, pitch)| Some((Key::Address(address), size(pitch)?)));
    in_context(call, None, || size(width), result)
}

pub fn pitched_volume(call: Call, out: *mut cudaPitchedPtr, extent: cudaExtent) -> Status {
    pitched(call, extent.width, extent.height.saturating_mul(extent.depth), || read(out).map(|p| (p.address, p.pitch)))
}

pub fn free(call: Call, address: u64) -> Status {
    match address {
        // The usual way to make a context, whose failure is then the inner hook's to report.
        0 => (call.forward)(),
        _ => on_success(call, |began| Some(Event::Freed { key: Key::Address(address), began })),
    }
}

/// A stream handle in which 0 has been given its meaning.
pub struct Stream(u64);

impl Stream {
    pub fn legacy(handle: u64) -> Stream {
        Stream(handle)
    }

    pub fn per_thread(handle: u64) -> Stream {
        const CU_STREAM_PER_THREAD: u64 = 2;
        Stream(if handle == 0 { CU_STREAM_PER_THREAD } else { handle })
    }
}

pub fn on_stream(call: Call, out: *mut u64, bytes: usize, stream: Stream) -> Status {
    on_verdict(call, |watch, has_succeeded| {
        let attempt = |memory: Option<Memory>| {
            // A pool that cuts up async memory, as CuPy's can, is left to the driver's.
            let inside = scope::current().filter(|inside| matches!(inside.way, Way::Async | Way::Preallocating));
            let own = |(stack, spot)| (stacks::origin(stack), spot);
            let (pool, (origin, spot)) = match inside {
                Some(inside) => (inside.pool(memory), inside.origin(watch, false)),
                None if allocator::is_allocator(watch.stacks.caller()) => {
                    (PoolKind::PyTorchAsync, own(watch.stacks.for_chunk()))
                }
                None => (PoolKind::Async, own((watch.stacks.whole(), 0))),
            };
            let memory = memory.or_else(|| calls::current(watch).1.map(Memory::Device));
            let (bytes, is_in_scope) = (Some(bytes as u64), inside.is_some());
            (Attempt { call: call.name, memory, bytes, pool, origin, is_in_scope }, spot)
        };
        if !has_succeeded {
            return attempt(None).0.failed(watch);
        }
        // During a capture the call only adds a node to the graph, which owns the memory whenever it runs.
        let is_captured = || watch.driver().is_some_and(|driver| driver.is_capturing(stream.0));
        if let Some(address) = read(out).filter(|&address| address != 0 && bytes > 0 && !is_captured()) {
            let (memory, pool) = watch.driver().map(|driver| driver.locate(address)).unwrap_or_default();
            take_async(watch, attempt(memory), address, bytes as u64, pool);
        }
    })
}

fn take_async(
    watch: &Watch,
    (attempt, spot): (Attempt, u64),
    address: u64,
    bytes: u64,
    driver_pool: Option<DriverPool>,
) {
    let Some(Memory::Device(device)) = attempt.memory else {
        return attempt.took(watch, bytes, None, |region| Event::RegionTaken { key: Key::Address(address), region });
    };
    attempt.succeeded();
    if let Some(pool) = driver_pool {
        watch.record_on(device, Event::DriverPoolUsed { device, pool });
    }
    let shape = match scope::current().filter(|_| attempt.is_in_scope) {
        Some(inside) if inside.way == Way::Preallocating => {
            return watch.record_on(device, Event::PoolSeen { pool: attempt.pool, device });
        }
        Some(inside) => shapes::take(inside.allocator, bytes),
        None => pytorch::shapes::take(Some(bytes)),
    };
    let chunk = Chunk::new(bytes, attempt.origin, shape);
    watch.record_on(device, Event::ChunkTaken { pool: attempt.pool, device, address, chunk, spot });
}

/// Recorded first, so that no report asks the driver about a pool that is gone.
pub fn destroy_pool(call: Call, pool: u64) -> Status {
    watch::observe_if_started(|watch| watch.record(Event::DriverPoolDestroyed(DriverPool(pool))));
    (call.forward)()
}
