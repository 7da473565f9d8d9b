//! The ledger itself, and what each event does to it.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use rustc_hash::{FxHashMap, FxHashSet};

use super::brief::Brief;
use super::claimed::Claimed;
use super::device::{Alarm, DeviceBooks, Pool, Thresholds};
use super::event::{Chunk, Context, Device, Event, Key, Memory, PoolKind, Region, TrackId};
use super::few::Few;
use super::graph::Graph;
use super::journal::{Change, Journal};
use super::live::{Facts, LiveChunk};
use super::off_device::OffDevice;
use super::vmm::{Vacated, Vmm};
use crate::chunk_map::Span;
use crate::time::Time;

#[derive(Default)]
pub struct Ledger {
    pub journal: Journal,
    pub(super) regions: BTreeMap<Key, Region>,
    claimed: Claimed,
    pub(super) devices: Few<Device, DeviceBooks>,
    pub(super) off_device: OffDevice,
    pub(super) vmm: Vmm,
    /// The regions whose memory is unmapped, by address.
    pub(super) vacated: BTreeMap<u64, Vacated>,
    /// The captures of CUDA graphs that have begun, and those that have ended.
    captures: (u32, u32),
    /// The regions of private pools, each with the number of the capture that took it.
    pub(super) captured: BTreeMap<Key, u32>,
    pub(super) graph: Graph,
    context_devices: FxHashMap<Context, Device>,
    created_contexts: FxHashSet<Context>,
    /// Regions that a pool's code took and has put no chunk in, with the thread that took each. A caching pool uses a
    /// new region at once, so one that is passed over is a tensor of its own: the cache is off.
    pub(super) unclaimed: Vec<(u32, Key)>,
}

impl Ledger {
    #[inline]
    pub fn knows(&self, device: Device) -> bool {
        self.devices.get(device).is_some()
    }

    /// It has no effect once the device is known.
    pub fn open(&mut self, device: Device, thresholds: Thresholds, uuid: Option<String>) {
        self.journal.add(|| Change::Opened(device, thresholds));
        self.devices.get_or_add(device, || DeviceBooks::new(thresholds, uuid));
    }

    /// Gives the thresholds for a pool with a limit, before its first chunk.
    pub fn rescale(&mut self, device: Device, thresholds: Thresholds) {
        self.journal.add(|| Change::Rescaled(device, thresholds));
        self.books(device).rescale(thresholds);
    }

    pub fn in_use(&self, memory: Memory, kind: PoolKind) -> u64 {
        let stats = match memory {
            Memory::Device(device) => self.devices.get(device).and_then(|books| Some(books.pools.get(kind)?.stats)),
            _ => self.off_device.0.get(&(memory, kind)).map(|pool| pool.stats),
        };
        stats.map_or(0, |stats| stats.in_use)
    }

    /// Regions and chunks.
    pub fn live_count(&self) -> usize {
        let chunks = self.devices.iter().map(|(_, books)| books.tracks.clock.allocations - books.tracks.clock.frees);
        self.regions.len() + chunks.sum::<u64>() as usize
    }

    pub fn track_count(&self) -> usize {
        self.devices.iter().map(|(_, books)| books.tracks.count()).sum()
    }

    /// Answers `Alarm::Piles` with the bytes of growth that were reported, if any.
    pub fn looked(&mut self, device: Device, reported: Option<u64>) {
        self.books(device).looked(reported);
    }

    #[inline]
    pub fn has_alarm(&self) -> bool {
        self.devices.iter().any(|(_, books)| !books.alarms.is_empty())
    }

    /// Takes the next alarm that an event has raised.
    pub fn next_alarm(&mut self) -> Option<(Device, Alarm)> {
        self.devices.iter_mut().find_map(|(device, books)| Some((device, books.alarms.pop()?)))
    }

    /// The bytes of chunks that may be taken before an alarm is to be expected. The log is applied by then, so an alarm is
    /// answered at the allocation that raises it.
    pub fn slack(&self) -> u64 {
        self.devices.iter().map(|(_, books)| books.slack()).min().unwrap_or(0)
    }

    /// Whether the next `Event` will drop idle tracks, whose ids are then given to others. A `Brief` never does.
    pub fn is_pruning_due(&self) -> bool {
        self.devices.iter().any(|(_, books)| books.tracks.is_pruning_due())
    }

    fn prune_if_due(&mut self) {
        let due = self.devices.values_mut().filter(|books| books.tracks.is_pruning_due());
        due.for_each(|books| books.tracks.prune());
    }

    /// As `Event::ChunkTaken`. Further chunks of its track can be told in brief.
    pub fn take_chunk(&mut self, pool: PoolKind, device: Device, address: u64, chunk: &Chunk, spot: u64) -> TrackId {
        self.prune_if_due();
        let track = self.books(device).tracks.of(&chunk.origin.stack, spot);
        self.apply_briefs(&[Brief::ChunkTaken { pool, device, address, track, facts: Facts::of(chunk) }]);
        track
    }

    #[inline(never)]
    pub fn apply_briefs(&mut self, events: &[Brief]) {
        for event in events {
            self.journal.add(|| Change::Event(event.in_full(&self.devices)));
            match *event {
                Brief::ChunkTaken { pool, device, address, track, ref facts } => {
                    if !self.claimed.has(pool, address) {
                        match pool.is_async() {
                            true => self.free(Key::Address(address), facts.time),
                            false => self.claim(pool, address),
                        }
                    }
                    self.books(device).take_chunk(pool, address, track, facts);
                }
                Brief::ChunkReturned { pool, device, address } => {
                    if let Some(books) = self.devices.get_mut(device) {
                        books.return_chunk(pool, address);
                    }
                }
                Brief::ChunkShaped { address, shape } => {
                    let fits = |it: &&mut Facts| it.bytes - u64::from(it.padding.unwrap_or(0)) == shape.bytes();
                    let facts = self.chunk_at(address).map(|chunk| &mut chunk.facts);
                    facts.filter(fits).map(|facts| facts.shape.get_or_insert(shape));
                }
                Brief::Saved { node, is_new, address } => {
                    if let Some(made) = self.devices.values_mut().find_map(|books| books.note_saved(address)) {
                        self.graph.save(node, is_new, (address, made));
                    }
                }
                Brief::NodeRetained(node) => self.graph.retain(node),
                Brief::NodeReleased(node) => self.graph.release(node),
                Brief::Trainable(address) => self.devices.values_mut().for_each(|books| books.note_trainable(address)),
            }
        }
    }

    pub fn apply(&mut self, event: Event) {
        self.prune_if_due();
        match event {
            Event::ChunkTaken { pool, device, address, chunk, spot } => {
                self.take_chunk(pool, device, address, &chunk, spot);
            }
            _ => match Brief::of(&event) {
                Some(brief) => self.apply_briefs(&[brief]),
                None => self.apply_rare(event),
            },
        }
    }

    fn apply_rare(&mut self, event: Event) {
        self.journal.add(|| Change::Event(event.clone()));
        match event {
            Event::RegionTaken { key, region } => self.take_region(key, region),
            Event::Freed { key, began } => self.free(key, began),
            Event::OffDeviceChunkTaken { pool, memory, address, chunk } => {
                self.off_device.take_chunk(memory, pool, address, chunk);
            }
            Event::OffDeviceChunkReturned { pool, memory, address } => {
                self.off_device.return_chunk(memory, pool, address);
            }
            Event::RegionUsed(Span { start, bytes }) => {
                let key = self.vmm.physical_at(start).unwrap_or(Key::Address(start));
                self.regions.entry(key).and_modify(|region| region.requested = bytes.min(region.bytes));
            }
            Event::PoolLimited { pool, memory, limit } => match memory {
                Memory::Device(device) => self.books(device).pool(pool).limit = Some(limit),
                _ => self.off_device.pool(memory, pool).limit = Some(limit),
            },
            Event::Refused { pool, device } => self.books(device).pool(pool).stats.refusals += 1,
            Event::PoolSeen { pool, device } => _ = self.books(device).pool(pool),
            Event::DriverPoolUsed { device, pool } => _ = self.books(device).driver_pools.insert(pool),
            Event::DriverPoolDestroyed(pool) => {
                self.devices.values_mut().for_each(|books| _ = books.driver_pools.remove(&pool));
            }
            Event::HandleCreated { handle, region } => {
                let (key, ended) = self.vmm.create(handle, region.origin.time);
                self.drop_regions(ended);
                self.take_region(key, region);
            }
            Event::HandleRetained { handle, address, time } => self.in_vmm(|vmm| vmm.retain(handle, address, time)),
            Event::HandleReleased { handle, began } => self.in_vmm(|vmm| vmm.release(handle, began)),
            Event::Mapped { span, handle, time } => {
                self.in_vmm(|vmm| vmm.map(span, handle, time));
                self.move_back_in(span, time);
            }
            Event::Unmapped { span, began } => {
                self.vacate(span, began);
                self.in_vmm(|vmm| vmm.unmap(span, began));
            }
            Event::AddressesReserved { span, time } => self.vmm.reserve(span, time),
            Event::AddressesFreed { start, began } => {
                if let Some(span) = self.vmm.free_addresses(start, began) {
                    self.vacated.retain(|&start, _| !span.contains(start));
                }
            }
            Event::CaptureBegan => self.captures.0 += 1,
            Event::CaptureEnded => self.captures.1 = self.captures.0.min(self.captures.1 + 1),
            Event::ContextCreated(context) => _ = self.created_contexts.insert(context),
            Event::ContextUsed { context, device } => _ = self.context_devices.insert(context, device),
            Event::ContextDestroyed { context, began } => {
                self.created_contexts.remove(&context);
                self.end_context(context, began);
            }
            Event::PrimaryContextReset { device, began } => {
                let on_device = self.context_devices.iter().filter(|&(_, &d)| d == device).map(|(&context, _)| context);
                let primary: Vec<Context> = on_device.filter(|c| !self.created_contexts.contains(c)).collect();
                primary.into_iter().for_each(|context| self.end_context(context, began));
            }
            Event::Backward => self.devices.values_mut().for_each(|books| books.tracks.backward()),
            Event::ChunkTaken { .. }
            | Event::ChunkReturned { .. }
            | Event::ChunkShaped { .. }
            | Event::Saved { .. }
            | Event::NodeRetained(_)
            | Event::NodeReleased(_)
            | Event::Trainable(_) => unreachable!("it has a brief form"),
        }
    }

    #[inline]
    pub(super) fn books(&mut self, device: Device) -> &mut DeviceBooks {
        self.devices.get_or_add(device, DeviceBooks::default)
    }

    fn chunk_at(&mut self, address: u64) -> Option<&mut LiveChunk> {
        let mut pools = self.devices.values_mut().flat_map(|books| books.pools.values_mut());
        pools.find_map(|pool| pool.chunks.get_mut(address))
    }

    fn in_vmm<Ended: IntoIterator<Item = Key>>(&mut self, change: impl FnOnce(&mut Vmm) -> Ended) {
        let ended = change(&mut self.vmm);
        self.drop_regions(ended);
    }

    pub(super) fn take_region(&mut self, key: Key, mut region: Region) {
        // The driver gives an address out again only after a free, whose event may still be on its way.
        self.free(key, region.origin.time);
        if let Memory::Device(device) = region.memory {
            self.context_devices.extend(region.context.map(|context| (context, device)));
            if region.pool == PoolKind::Unpooled {
                self.books(device).charge_region(&mut region);
            } else if let Key::Address(_) = key {
                let thread = region.origin.thread;
                if let Some(index) = self.unclaimed.iter().position(|&(other, _)| other == thread) {
                    let (_, passed_over) = self.unclaimed.swap_remove(index);
                    self.hand_over(passed_over, PoolKind::Unpooled);
                }
                self.unclaimed.push((thread, key));
            }
        }
        // torch.compile warms a graph up in the private pool before it captures it.
        let (began, ended) = self.captures;
        if region.pool == PoolKind::PyTorch && (began > ended || region.origin.stack.is_in_compiled_graphs()) {
            self.captured.insert(key, ended + 1);
        }
        self.regions.insert(key, region);
        self.claimed.forget();
    }

    fn free(&mut self, key: Key, began: Time) {
        if self.regions.get(&key).is_some_and(|region| region.origin.time <= began) {
            self.drop_regions([key]);
        }
        if let Key::Address(address) = key {
            self.vacated.remove(&address);
            for books in self.devices.values_mut() {
                let has_it = |pool: &Pool| pool.chunks.get(address).is_some_and(|chunk| chunk.facts.time <= began);
                let owner = books.pools.iter().find(|(kind, pool)| kind.is_async() && has_it(pool));
                if let Some((&pool, _)) = owner {
                    books.return_chunk(pool, address);
                }
            }
        }
    }

    pub(super) fn drop_regions(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.claimed.forget();
        for key in keys {
            self.captured.remove(&key);
            self.unclaimed.retain(|&(_, other)| other != key);
            if let Some(region @ Region { memory: Memory::Device(device), pool: PoolKind::Unpooled, .. }) =
                self.regions.remove(&key)
            {
                self.books(device).refund_region(&region);
            }
        }
    }

    /// A region belongs to the pool that puts a chunk in it, whoever called the driver (`torch.cuda.MemPool`).
    #[inline(never)]
    fn claim(&mut self, pool: PoolKind, address: u64) {
        let below = self.regions.range(..=Key::Address(address)).next_back();
        let span = if let Some((&key @ Key::Address(start), region)) = below
            && let span = (Span { start, bytes: region.bytes })
            && span.contains(address)
        {
            let is_foreign = region.pool != pool;
            self.unclaimed.retain(|&(_, other)| other != key);
            if is_foreign {
                self.hand_over(key, pool);
            }
            span
        } else {
            if self.vmm.physical_at(address).and_then(|key| self.regions.get(&key)).is_some_and(|r| r.pool != pool) {
                self.vmm.neighbours(address).into_iter().for_each(|key| self.hand_over(key, pool));
            }
            let Some(span) = self.vmm.span_at(address) else { return };
            span
        };
        // A region whose free was missed may have newer ones inside it.
        let end = match self.regions.range((Excluded(Key::Address(span.start)), Unbounded)).next() {
            Some((&Key::Address(next), _)) => span.end().min(next),
            _ => span.end(),
        };
        self.claimed.note(pool, address, span.start..end);
    }

    pub(super) fn hand_over(&mut self, key: Key, pool: PoolKind) {
        self.claimed.forget();
        let Some(region) = self.regions.get_mut(&key) else { return };
        let previous = std::mem::replace(&mut region.pool, pool);
        let Memory::Device(device) = region.memory else { return };
        let books = self.devices.get_or_add(device, DeviceBooks::default);
        if previous == PoolKind::Unpooled && pool != previous {
            books.refund_region(region);
            region.origin.track = None;
        } else if pool == PoolKind::Unpooled && pool != previous {
            books.charge_region(region);
        }
    }

    /// Async chunks and memory from `cuMemCreate` belong to no context, and live on.
    fn end_context(&mut self, context: Context, began: Time) {
        let is_ended = |region: &Region| region.context == Some(context) && region.origin.time <= began;
        let ended: Vec<Key> = self.regions.iter().filter(|(_, region)| is_ended(region)).map(|(&key, _)| key).collect();
        for &key in &ended {
            if let (Key::Address(start), &Region { memory: Memory::Device(device), pool, bytes, .. }) =
                (key, &self.regions[&key])
            {
                let books = self.books(device);
                let chunks = books.pool(pool).chunks.iter().map(|(address, _)| address);
                let inside: Vec<u64> = chunks.filter(|&address| Span { start, bytes }.contains(address)).collect();
                inside.into_iter().for_each(|address| books.return_chunk(pool, address));
            }
        }
        self.drop_regions(ended);
        self.context_devices.remove(&context);
    }
}
