//! The BFC allocator. Its methods take its lock, under which it calls the driver, so none is called with a lock of ours.

use std::time::Duration;

use whyoom_explain::occasion::Failure;
use whyoom_explain::probes::own_memory::OwnMemory;
use whyoom_report::units::Bytes;
use whyoom_track::chunk_map::Span;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Chunk, Event, Key, Memory, Region};

use super::calls::{Attributes, enter, give_verdict, is_optional, vtable};
use super::methods::{DEVICE, METHODS, Methods, PAGEABLE, SMALLEST_CHUNK};
use super::{plugins, shapes};
use crate::base::safe_io::SafeIo;
use crate::hooks::pools::allocators::{ALLOCATORS, Allocator, PoolId, Trust};
use crate::hooks::pools::scope::{self, Inside, Way};
use crate::loader::{self, Call};
use crate::watch::{self, Watch};

fn methods_of(inside: Inside) -> Option<Methods> {
    match inside.framework {
        Framework::Jax => plugins::plugin_at(vtable(inside.allocator))?.methods,
        _ => exported_methods(vtable(inside.allocator)),
    }
}

pub fn allocate(call: Call<usize>, this: usize, bytes: u64, is_optional: bool) -> usize {
    let _scope = enter(Way::Caching, this);
    let address = (call.forward)();
    if let Some(inside) = scope::current().filter(|_| bytes > 0) {
        watch::observe(|watch| match address {
            0 => fail(watch, inside, bytes, is_optional),
            _ => take(watch, inside, address, bytes),
        });
    }
    address
}

pub fn free(call: Call<()>, this: usize, address: u64) {
    watch::observe_if_started(|watch| ALLOCATORS.own().get(this).map(|known| known.place.give_back(watch, address)));
    (call.forward)()
}

/// The driver may have rounded the region up, and it knows nothing of pageable ones.
pub fn extend(call: Call<u64>, got: *const u64) -> u64 {
    let start = (call.forward)();
    let Some(inside) = scope::current().filter(|inside| inside.way == Way::Caching && start != 0) else { return start };
    // SAFETY: by the mangled name it points to a `size_t`, which a call that succeeds has filled.
    let Some(&bytes) = (unsafe { got.as_ref() }) else { return start };
    watch::observe(|watch| {
        let is_pageable = |methods: Methods| (methods.memory_type)(inside.allocator) == PAGEABLE;
        let is_from_driver =
            ALLOCATORS.own().get(inside.allocator).is_some_and(|it| it.place.memory != Memory::Pageable);
        if is_from_driver {
            watch.record(Event::RegionUsed(Span { start, bytes }));
        } else if methods_of(inside).is_some_and(is_pageable) {
            let (memory, origin) = (Memory::Pageable, inside.origin(watch, true).0);
            let pool = inside.pool(Some(memory));
            let region = Region { memory, bytes, requested: bytes, context: None, pool, origin };
            watch.record(Event::RegionTaken { key: Key::Address(start), region });
        }
    });
    start
}

/// Checks an allocator when it is first seen, and reads its limit again whenever it has asked for a region.
fn trusted(watch: &Watch, inside: Inside, known: Allocator, is_right: impl Fn(Methods) -> bool) -> Option<Methods> {
    match known.trust {
        Trust::Trusted(_) if inside.asked.is_none() => return Methods::trusted(known.trust),
        Trust::Doubted => return None,
        _ => {}
    }
    let found = methods_of(inside).and_then(|methods| Some((methods, methods.stats(inside.allocator)?)));
    let found = found.filter(|&(methods, _)| is_right(methods));
    if let Some((_, stats)) = &found {
        watch.limit(known.place.pool, known.place.memory, stats.limit);
    }
    // Its chunks so far are in the ledger, so it is too late for doubt.
    if let Some(methods) = Methods::trusted(known.trust) {
        return Some(methods);
    }
    let methods = found.map(|(methods, _)| methods);
    ALLOCATORS.own().set_trust(inside.allocator, methods.map_or(Trust::Doubted, Methods::trust));
    methods
}

fn take(watch: &Watch, inside: Inside, address: usize, requested: u64) -> Option<()> {
    let (this, shape) = (inside.allocator, shapes::take(inside.allocator, requested));
    let known = ALLOCATORS.own().get(this)?;
    let size = |methods: Methods| (methods.allocated_size)(this, address);
    let is_right = |methods| size(methods) >= requested && size(methods) % SMALLEST_CHUNK == 0;
    let bytes = size(trusted(watch, inside, known, is_right)?);
    let (origin, spot) = inside.origin(watch, false);
    let mut chunk = Chunk::new(bytes, origin, shape);
    chunk.padding = bytes.checked_sub(requested).and_then(|padding| padding.try_into().ok());
    known.place.take(watch, address as u64, chunk, spot);
    Some(())
}

#[cold]
fn fail(watch: &Watch, inside: Inside, bytes: u64, is_optional: bool) -> Option<()> {
    let this = inside.allocator;
    // A first request that is beyond the limit never reaches the driver.
    if ALLOCATORS.own().get(this).is_none() && (methods_of(inside)?.memory_type)(this) == DEVICE {
        ALLOCATORS.own().place(inside.framework, this, named_device(inside).or_else(|| watch.current_device())?);
    }
    let known = ALLOCATORS.own().get(this)?;
    let (PoolId { pool, memory }, methods) = (known.place, trusted(watch, inside, known, |_| true));
    let failure = scope::failure(watch, inside, Some(bytes), (Some(memory), pool));
    let failure = Failure { shape: shapes::take(this, bytes), is_opaque: methods.is_none(), ..failure };
    give_verdict(watch, failure, is_optional, || discrepancy(watch, this, known.place, methods?));
    Some(())
}

/// JAX's threads often have no context, or another device's. But it calls its allocators `GPU_0_bfc` and so on, and a
/// string that short lies within the object. TensorFlow numbers its own otherwise, and gives each a chunk at the start.
fn named_device(inside: Inside) -> Option<Memory> {
    const LARGER_THAN_THE_OBJECT: i64 = 4096;
    let _safe = (inside.framework == Framework::Jax).then(SafeIo::begin)?;
    let mut memory = OwnMemory::open();
    let words = (0..LARGER_THAN_THE_OBJECT).step_by(8).map_while(|offset| memory.word(inside.allocator as u64, offset));
    let bytes: Vec<u8> = words.flat_map(u64::to_ne_bytes).collect();
    let text = String::from_utf8_lossy(&bytes);
    text.split_once("GPU_")?.1.split_once("_bfc\0")?.0.parse().ok().map(Memory::Device)
}

/// Other threads may be between the allocator and the ledger, so a difference counts only if it stands still.
fn discrepancy(watch: &Watch, this: usize, place: PoolId, methods: Methods) -> Option<String> {
    let read = || {
        let theirs = methods.stats(this)?;
        let ours = watch.books.ledger().in_use(place.memory, place.pool);
        (theirs.in_use != ours).then_some((theirs.in_use, theirs.allocations, ours))
    };
    let first = read()?;
    std::thread::sleep(Duration::from_millis(100));
    let (title, in_use) = (place.pool.framework()?.title(), Bytes(first.0));
    (read()? == first).then(|| format!("Something was missed: {title} itself counts {in_use} in use."))
}

wrappers! { BFC by Object:
    _ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE(
        this: usize, alignment: usize, bytes: usize, attributes: Attributes
    ) -> usize => |call| allocate(call, this, bytes as u64, is_optional(attributes));
    _ZN3tsl12BFCAllocator13DeallocateRawEPv(this: usize, address: u64) -> () => |call| free(call, this, address);
}

// The sources of a BFC pool's regions
wrappers! { SOURCES by Object:
    _ZN15stream_executor18DeviceMemAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| extend(call, got);
    _ZN15stream_executor19DeviceHostAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| extend(call, got);
    _ZN15stream_executor23StreamExecutorAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| extend(call, got);
    _ZN10tensorflow17BasicCPUAllocator5AllocEmmPm(this: usize, alignment: usize, bytes: usize, got: *const u64)
        -> u64 => |call| extend(call, got);
}

/// Beyond the end of any allocator's vtable.
const MOST_SLOTS: usize = 48;

/// The BFC allocator's methods, if this vtable has them all, and leads to both of the hooks.
pub fn exported_methods(vtable: usize) -> Option<Methods> {
    let slots = loader::each_module(|module| module.words(vtable, MOST_SLOTS))?;
    let find = |name| loader::each_module(|module| module.symbol(name).filter(|address| slots.contains(address)));
    BFC.iter().all(|hook| find(hook.name).is_some_and(loader::is_ours)).then_some(())?;
    let [size, stats, memory] = METHODS.map(find);
    // SAFETY: each was found by its name, and is in the vtable.
    Some(unsafe { Methods::new([size?, stats?, memory?]) })
}
