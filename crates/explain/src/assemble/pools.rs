//! A device's pools, each with its free chunks worked out.

use rustc_hash::FxHashMap;
use whyoom_report::{Chunk, MemoryKind, Pool, Region};
use whyoom_track::chunk_map::{self, Span};
use whyoom_track::ledger::{self, DeviceSnapshot, Memory, Pinned, PoolKind, PoolSnapshot};

use super::stacks::StackTable;
use crate::probes::device::DeviceProbe;

pub fn name(kind: PoolKind) -> String {
    match (kind, kind.framework().map(|framework| framework.title().to_lowercase())) {
        (PoolKind::Caching(_, earlier @ 1..), Some(name)) => format!("{name}-{}", u16::from(earlier) + 1),
        (_, Some(name)) => name,
        (PoolKind::Async, _) => "cuda-async".into(),
        _ => Pool::UNPOOLED.into(),
    }
}

pub fn memory_kind(memory: Memory) -> MemoryKind {
    match memory {
        Memory::Device(_) => MemoryKind::Device,
        Memory::Pinned => MemoryKind::Pinned,
        Memory::Managed => MemoryKind::Managed,
        Memory::Pageable => MemoryKind::Pageable,
    }
}

pub fn without_chunks(kind: PoolKind, memory: MemoryKind, &PoolSnapshot { stats, limit, .. }: &PoolSnapshot) -> Pool {
    Pool {
        name: name(kind),
        memory,
        is_async: kind.is_async(),
        limit_bytes: limit,
        reserved_bytes: None,
        in_use_bytes: stats.in_use,
        largest_free_chunk_bytes: None,
        fragmentation: None,
        max_in_use_bytes: stats.max_in_use,
        num_allocs: stats.allocations,
        max_alloc_bytes: stats.max_allocation,
        failed_driver_calls: stats.refusals,
        regions: Vec::new(),
        chunks: Vec::new(),
    }
}

pub fn off_device((memory, kind): (Memory, PoolKind), mut snapshot: PoolSnapshot, stacks: &mut StackTable) -> Pool {
    let mut pool = without_chunks(kind, memory_kind(memory), &snapshot);
    lay_out(&mut pool, &mut snapshot, &FxHashMap::default(), stacks);
    measure_gaps(&mut pool);
    pool
}

/// In the order of `device.pools`.
pub fn build(device: &mut DeviceSnapshot, probe: &DeviceProbe, stacks: &mut StackTable) -> Vec<Pool> {
    let async_in_use = device.pools.iter().filter(|(kind, _)| kind.is_async()).map(|(_, p)| p.stats.in_use).sum();
    // The async pools share the driver's cache. It goes to the first, which is PyTorch's if there is one.
    let mut async_cache = probe.async_reserved.and_then(|reserved| reserved.checked_sub(async_in_use));
    let mut pools = Vec::new();
    for (&kind, snapshot) in &mut device.pools {
        let stats = snapshot.stats;
        let mut pool = without_chunks(kind, MemoryKind::Device, snapshot);
        if kind == PoolKind::Unpooled {
            pool.limit_bytes = probe.total;
            list_regions(&mut pool, &mut device.unpooled, stacks);
        } else {
            lay_out(&mut pool, snapshot, &device.pinned, stacks);
        }
        if kind.is_async() {
            pool.reserved_bytes = async_cache.as_mut().map(|cache| stats.in_use + std::mem::take(cache));
        } else {
            measure_gaps(&mut pool);
        }
        pools.push(pool);
    }
    pools
}

pub fn whole_region(address: Option<u64>, region: &ledger::Region, stacks: &mut StackTable) -> Chunk {
    let origin = Some(stacks.origin(&region.origin));
    Chunk { address, bytes: region.bytes, requested_bytes: Some(region.requested), origin, ..Chunk::default() }
}

fn list_regions(pool: &mut Pool, regions: &mut [(Option<u64>, ledger::Region)], stacks: &mut StackTable) {
    regions.sort_by_key(|&(address, _)| address.unwrap_or(u64::MAX));
    for (index, (address, region)) in regions.iter().enumerate() {
        pool.regions.push(Region { address: *address, bytes: region.bytes, origin: stacks.origin(&region.origin) });
        pool.chunks.push(Chunk { region: Some(index), ..whole_region(*address, region, stacks) });
    }
    pool.reserved_bytes = Some(pool.in_use_bytes);
}

fn lay_out(pool: &mut Pool, snapshot: &mut PoolSnapshot, pinned: &FxHashMap<u64, Pinned>, stacks: &mut StackTable) {
    snapshot.regions.sort_unstable_by_key(|&(span, _)| span);
    snapshot.chunks.sort_unstable_by_key(|&(address, _)| address);
    for (span, origin) in &snapshot.regions {
        pool.regions.push(Region { address: Some(span.start), bytes: span.bytes, origin: stacks.origin(origin) });
    }
    let regions: Vec<Span> = snapshot.regions.iter().map(|&(span, _)| span).collect();
    let live: Vec<Span> =
        snapshot.chunks.iter().map(|&(start, ref chunk)| Span { start, bytes: chunk.bytes }).collect();
    let tiles = chunk_map::tile(&regions, &live);
    pool.chunks.reserve_exact(tiles.len());
    for tile in tiles {
        let chunk = tile.live.map(|index| &snapshot.chunks[index].1);
        let shape = chunk.and_then(|chunk| chunk.shape);
        // PyTorch tells the size of the block that it chose, and not the size that was asked for.
        let padding = if pool.is_async { Some(0) } else { chunk.and_then(|chunk| chunk.padding) };
        pool.chunks.push(Chunk {
            address: Some(tile.span.start),
            bytes: tile.span.bytes,
            requested_bytes: padding.map(|padding| tile.span.bytes - u64::from(padding)),
            region: tile.region,
            origin: chunk.map(|chunk| stacks.origin(&chunk.origin)),
            shape: shape.map(|shape| shape.sizes().collect()),
            dtype: shape.map(|shape| shape.dtype().into()),
            saved_for_backward: chunk.is_some() && pinned.contains_key(&tile.span.start),
        });
    }
    let outside_regions: u64 = pool.chunks.iter().filter(|chunk| chunk.region.is_none()).map(|c| c.bytes).sum();
    pool.reserved_bytes = Some(snapshot.reserved + outside_regions);
}

fn measure_gaps(pool: &mut Pool) {
    let gaps = || pool.chunks.iter().filter(|chunk| chunk.origin.is_none()).map(|chunk| chunk.bytes);
    let (free, largest) = (gaps().sum::<u64>(), gaps().max().unwrap_or(0));
    pool.largest_free_chunk_bytes = Some(largest);
    pool.fragmentation = (free > 0).then(|| (free - largest) as f64 / free as f64);
}
