//! The BFC allocator. Its methods take its lock, under which it calls the driver, so none is called with a lock of ours.

use std::ffi::{CStr, c_int};
use std::mem::transmute;
use std::time::Duration;

use whyoom_explain::occasion::Failure;
use whyoom_explain::probes::own_memory::OwnMemory;
use whyoom_report::units::Bytes;
use whyoom_track::chunk_map::Span;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Chunk, Event, Key, Memory, Region};

use super::{enter, give_verdict, vtable};
use crate::hook::Call;
use crate::pools::allocators::{Allocator, PoolId};
use crate::pools::scope::{self, Inside, Way};
use crate::pools::tensorflow::{self, shapes};
use crate::pools::{jax, verdicts};
use crate::unnoticed::SafeIo;
use crate::watch::{self, Watch};

pub const METHODS: [&CStr; 3] = [
    c"_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv",
    c"_ZN3tsl12BFCAllocator8GetStatsEv",
    c"_ZNK3tsl12BFCAllocator13GetMemoryTypeEv",
];

/// `AllocatorMemoryType`
const DEVICE: c_int = 1;
const PAGEABLE: c_int = 2;
const SMALLEST_CHUNK: u64 = 256;

#[derive(Clone, Copy)]
pub struct Methods {
    allocated_size: extern "C-unwind" fn(usize, usize) -> u64,
    get_stats: extern "C-unwind" fn(&mut Stats, usize),
    memory_type: extern "C-unwind" fn(usize) -> c_int,
}

#[derive(Clone, Copy)]
pub enum Trust {
    Unverified,
    Trusted(Methods),
    /// Its regions are shown whole.
    Doubted,
}

/// The start of `AllocatorStats`, with room for whatever a later release adds.
#[repr(C)]
struct Stats {
    allocations: u64,
    in_use: u64,
    peak: u64,
    largest: u64,
    limit: u64,
    has_limit: u8,
    rest: [u64; 250],
}

impl Methods {
    /// # Safety
    /// These are the addresses of `METHODS`, and the result is used only on objects that have them in their vtable.
    pub unsafe fn new(addresses: [usize; 3]) -> Methods {
        // SAFETY: the mangled names give the parameters, and a large result is returned through a hidden first one.
        unsafe {
            Methods {
                allocated_size: transmute::<usize, extern "C-unwind" fn(usize, usize) -> u64>(addresses[0]),
                get_stats: transmute::<usize, extern "C-unwind" fn(&mut Stats, usize)>(addresses[1]),
                memory_type: transmute::<usize, extern "C-unwind" fn(usize) -> c_int>(addresses[2]),
            }
        }
    }

    fn of(inside: Inside) -> Option<Methods> {
        match inside.framework {
            Framework::Jax => jax::plugin_at(vtable(inside.allocator))?.methods,
            _ => tensorflow::methods(vtable(inside.allocator)),
        }
    }

    /// `None` unless the fields make sense together.
    fn stats(self, this: usize) -> Option<Stats> {
        let mut stats =
            Stats { allocations: 0, in_use: 0, peak: 0, largest: 0, limit: 0, has_limit: 0, rest: [0; 250] };
        (self.get_stats)(&mut stats, this);
        let Stats { in_use, peak, largest, limit, has_limit, .. } = stats;
        let are_chunks = [in_use, peak, largest].iter().all(|bytes| bytes % SMALLEST_CHUNK == 0);
        (are_chunks && has_limit == 1 && in_use <= peak && largest <= peak && limit > 0).then_some(stats)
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
    watch::observe_if_started(|watch| watch.allocators.get(this).map(|known| known.place.give_back(watch, address)));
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
            watch.allocators.get(inside.allocator).is_some_and(|it| it.place.memory != Memory::Pageable);
        if is_from_driver {
            watch.record(Event::RegionUsed(Span { start, bytes }));
        } else if Methods::of(inside).is_some_and(is_pageable) {
            let (memory, origin) = (Memory::Pageable, inside.origin(watch, true).0);
            let pool = inside.pool(watch, Some(memory));
            let region = Region { memory, bytes, requested: bytes, context: None, pool, origin };
            watch.record(Event::RegionTaken { key: Key::Address(start), region });
        }
    });
    start
}

/// Checks an allocator when it is first seen, and reads its limit again whenever it has asked for a region.
fn trusted(watch: &Watch, inside: Inside, known: Allocator, is_right: impl Fn(Methods) -> bool) -> Option<Methods> {
    match known.trust {
        Trust::Trusted(methods) if inside.asked.is_none() => return Some(methods),
        Trust::Doubted => return None,
        _ => {}
    }
    let found = Methods::of(inside).and_then(|methods| Some((methods, methods.stats(inside.allocator)?)));
    let found = found.filter(|&(methods, _)| is_right(methods));
    if let Some((_, stats)) = &found {
        watch.limit(known.place, stats.limit);
    }
    // Its chunks so far are in the ledger, so it is too late for doubt.
    if let Trust::Trusted(methods) = known.trust {
        return Some(methods);
    }
    let methods = found.map(|(methods, _)| methods);
    watch.allocators.set_trust(inside.allocator, methods.map_or(Trust::Doubted, Trust::Trusted));
    methods
}

fn take(watch: &Watch, inside: Inside, address: usize, requested: u64) -> Option<()> {
    let (this, shape) = (inside.allocator, shapes::take(inside.allocator, requested));
    let known = watch.allocators.get(this)?;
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
    if watch.allocators.get(this).is_none() && (Methods::of(inside)?.memory_type)(this) == DEVICE {
        watch.allocators.place(inside, named_device(inside).or_else(|| watch.current_device())?);
    }
    let known = watch.allocators.get(this)?;
    let (PoolId { pool, memory }, methods) = (known.place, trusted(watch, inside, known, |_| true));
    let failure = verdicts::failure(watch, inside, Some(bytes), (Some(memory), pool));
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
