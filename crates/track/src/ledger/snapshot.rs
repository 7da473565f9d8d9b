//! A copy of the ledger, from which a report is made with the lock released.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::device::{Pool, Stats};
use super::event::{Chunk, Device, DriverPool, Key, Memory, Node, Origin, PoolKind, Region, TrackId};
use super::graph::Pinned;
use super::live::LiveChunk;
use super::passes::Passes;
use super::peak::PeakSnapshot;
use super::state::Ledger;
use super::tracks::{Track, Trail};
use crate::chunk_map::Span;
use crate::history::Reading;
use crate::stack::Stack;
use crate::time::{Clock, Time};

#[derive(Debug, Default)]
pub struct Snapshot {
    /// The length of the journal, where one is kept.
    pub changes: usize,
    pub devices: BTreeMap<Device, DeviceSnapshot>,
    /// The regions that are on no device, each with its address if it has one.
    pub off_device: Vec<(Option<u64>, Region)>,
    /// The pools that have put chunks in those.
    pub off_device_pools: BTreeMap<(Memory, PoolKind), PoolSnapshot>,
}

#[derive(Debug, Default)]
pub struct DeviceSnapshot {
    pub peak: u64,
    /// `None` if nothing was ever in use.
    pub at_peak: Option<PeakSnapshot>,
    /// The peak of the latest steps, which leaves out a spike at the start.
    pub recent_peak: u64,
    pub pools: BTreeMap<PoolKind, PoolSnapshot>,
    pub driver_pools: Vec<DriverPool>,
    /// The regions of `PoolKind::Unpooled`. Arrays and unmapped handles have no address.
    pub unpooled: Vec<(Option<u64>, Region)>,
    pub clock: Clock,
    /// The tracks that have risen, or whose requests have grown.
    pub tracks: Vec<(TrackId, Track)>,
    /// Every track, in brief.
    pub trails: FxHashMap<TrackId, Trail>,
    pub passes: Passes,
    /// The stack of every track that a loop has come round to, with the count of allocations at its latest.
    pub repeats: Vec<(Arc<Stack>, u64)>,
    /// The backward calls, or with none the most visits of any track.
    pub steps: u64,
    /// The tracks at their highest climbs, for the growth over the whole run.
    pub summits: Vec<Track>,
    /// The chunks that autograd pins, by address.
    pub pinned: FxHashMap<u64, Pinned>,
    /// Every node that pins one, with the chunk's address.
    pub pins: Vec<(Node, u64)>,
    /// The timeline. Its last reading is of the present, and has no time yet.
    pub readings: Vec<Reading>,
}

impl DeviceSnapshot {
    /// The chunks of every pool, each with its address.
    pub fn chunks(&self) -> impl Iterator<Item = &(u64, Chunk)> {
        self.pools.values().flat_map(|pool| &pool.chunks)
    }

    /// Whether these lines of the job are in a loop that has run since then.
    pub fn has_run_since(&self, stack: &Stack, then: &Clock) -> bool {
        self.repeats.iter().any(|(other, latest)| *latest > then.allocations && other.has_own_lines_of(stack))
    }

    pub fn in_use(&self) -> u64 {
        self.pools.values().map(|pool| pool.stats.in_use).sum()
    }
}

#[derive(Debug, Default)]
pub struct PoolSnapshot {
    pub stats: Stats,
    pub limit: Option<u64>,
    /// What the pool's regions add up to.
    pub reserved: u64,
    /// It maps its regions page by page, as PyTorch does with expandable segments.
    pub is_mapped: bool,
    /// Pages mapped end to end in one reservation make one region.
    pub regions: Vec<(Span, Origin)>,
    /// The regions and pages of CUDA graphs' private pools, each with the number of its capture.
    pub private: Vec<(Span, u32)>,
    /// Of regions that the pool takes itself to have, and that have no memory.
    pub unmapped: u64,
    /// Each chunk with its address, in no order.
    pub chunks: Vec<(u64, Chunk)>,
}

impl PoolSnapshot {
    fn of<C>(pool: &Pool<C>, copy: impl Fn(&C) -> Chunk) -> PoolSnapshot {
        let chunks = pool.chunks.iter().map(|(address, chunk)| (address, copy(chunk))).collect();
        PoolSnapshot { chunks, ..PoolSnapshot::without_chunks(pool) }
    }

    pub(super) fn without_chunks<C>(pool: &Pool<C>) -> PoolSnapshot {
        PoolSnapshot { stats: pool.stats, limit: pool.limit, ..PoolSnapshot::default() }
    }
}

impl Snapshot {
    fn pool(&mut self, device: Device, kind: PoolKind) -> &mut PoolSnapshot {
        self.devices.entry(device).or_default().pools.entry(kind).or_default()
    }
}

impl Ledger {
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot { changes: self.journal.changes().len(), ..Snapshot::default() };
        for (&device, books) in self.devices.iter() {
            let has_moved = |(_, track): &(TrackId, &Track)| track.climb.last.rises > 1 || track.records > 2;
            let mut copy = DeviceSnapshot {
                peak: books.tracks.peak_bytes(),
                at_peak: books.tracks.at_peak(),
                recent_peak: books.recent_peak(),
                driver_pools: books.driver_pools.iter().copied().collect(),
                clock: books.tracks.clock,
                tracks: books.tracks.iter().filter(has_moved).map(|(id, track)| (id, track.clone())).collect(),
                trails: books.tracks.iter().map(|(id, track)| (id, track.trail())).collect(),
                passes: books.tracks.passes,
                repeats: books.tracks.iter().filter_map(|(_, track)| track.latest_repeat()).collect(),
                steps: books.tracks.steps(),
                summits: books.tracks.summits(),
                readings: books.history.until(Time::default(), books.in_use, books.tracks.live()),
                ..Default::default()
            };
            for ((address, made), pinned) in self.graph.pins() {
                if books.pools.iter().any(|(_, pool)| pool.chunks.get(address).is_some_and(|c| c.facts.time == made)) {
                    copy.pinned.entry(address).or_insert(pinned).is_retained |= pinned.is_retained;
                    copy.pins.push((pinned.node, address));
                }
            }
            let whole = |chunk: &LiveChunk| chunk.with_stack(books.tracks.get(chunk.track).stack.clone());
            copy.pools = books.pools.iter().map(|(&kind, pool)| (kind, PoolSnapshot::of(pool, whole))).collect();
            snapshot.devices.insert(device, copy);
        }
        let in_use = self.off_device.0.iter().filter(|(_, pool)| pool.stats.allocations > 0);
        snapshot.off_device_pools = in_use.map(|(&key, pool)| (key, PoolSnapshot::of(pool, Chunk::clone))).collect();
        self.vacated.values().for_each(|it| snapshot.pool(it.device, it.pool).unmapped += it.bytes);
        let mapped_at = self.copy_mappings(&mut snapshot);
        for (&key, region) in &self.regions {
            let address = match key {
                Key::Address(address) => Some(address),
                Key::Array(_) => None,
                Key::Physical(id) => mapped_at.get(&id).copied(),
            };
            let Memory::Device(device) = region.memory else {
                if let Some((pool, start)) =
                    snapshot.off_device_pools.get_mut(&(region.memory, region.pool)).zip(address)
                {
                    pool.reserved += region.requested;
                    pool.regions.push((Span { start, bytes: region.requested }, region.origin.clone()));
                }
                snapshot.off_device.push((address, region.clone()));
                continue;
            };
            let is_unclaimed = self.is_unclaimed(key, device, region.pool);
            if is_unclaimed {
                snapshot.pool(device, PoolKind::Unpooled).stats.count(region.bytes);
            }
            if is_unclaimed || region.pool == PoolKind::Unpooled {
                snapshot.devices.entry(device).or_default().unpooled.push((address, region.clone()));
                continue;
            }
            let pool = snapshot.pool(device, region.pool);
            pool.reserved += region.requested;
            let span = address.map(|start| Span { start, bytes: region.requested });
            pool.private.extend(span.zip(self.captured.get(&key).copied()));
            if let Key::Address(start) = key {
                pool.regions.push((Span { start, bytes: region.requested }, region.origin.clone()));
            }
        }
        snapshot
    }

    /// A pool's region is idle cache only if the pool is known to tell of its chunks.
    fn is_unclaimed(&self, key: Key, device: Device, pool: PoolKind) -> bool {
        let books = self.devices.get(device).and_then(|books| books.pools.get(pool));
        let tells = books.is_some_and(|pool| pool.stats.allocations > 0);
        pool != PoolKind::Unpooled && (!tells || self.unclaimed.iter().any(|&(_, other)| other == key))
    }

    /// Adds the pools' mapped pages as regions, and returns where each piece of physical memory is first mapped.
    fn copy_mappings(&self, snapshot: &mut Snapshot) -> FxHashMap<u64, u64> {
        let mut mapped_at = FxHashMap::default();
        for (span, key) in self.vmm.mappings() {
            let (Key::Physical(id), Some(region)) = (key, self.regions.get(&key)) else { continue };
            mapped_at.entry(id).or_insert(span.start);
            if let Memory::Device(device) = region.memory
                && region.pool != PoolKind::Unpooled
                && !self.is_unclaimed(key, device, region.pool)
            {
                let PoolSnapshot { regions, is_mapped, .. } = snapshot.pool(device, region.pool);
                *is_mapped = true;
                let span = Span { bytes: span.bytes.min(region.requested), ..span };
                match regions.last_mut() {
                    Some((last, _)) if last.end() == span.start && !self.vmm.starts_reservation(span.start) => {
                        last.bytes += span.bytes;
                    }
                    _ => regions.push((span, region.origin.clone())),
                }
            }
        }
        mapped_at
    }
}
