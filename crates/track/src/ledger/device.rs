//! One device's running totals, and the triggers that watch them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::address_map::AddressMap;
use super::event::{DriverPool, PoolKind, Region, TrackId};
use super::few::Few;
use super::live::{Facts, LiveChunk};
use super::tracks::Tracks;
use crate::chunk_map::Span;
use crate::frames::Maker;
use crate::history::History;
use crate::time::Time;

#[derive(Debug, PartialEq)]
pub enum Alarm {
    /// Enough has piled up to take a look. None follows until `Ledger::looked` is told the result.
    Piles(Due),
    Watermark(u64),
}

/// When a device's thresholds are crossed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Thresholds {
    pub growth: Option<u64>,
    /// The user has set `growth`, so it holds as it is.
    pub is_growth_chosen: bool,
    pub watermark: Option<u64>,
    pub total: Option<u64>,
}

/// Enough has piled up for the trends to be judged. This says when they are worth a warning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub bytes: u64,
    /// Piles that may be harmless count too: the device is nearly full, or the user has chosen the threshold.
    pub is_urgent: bool,
    /// The user has set the threshold, so even piles that are known to be harmless count.
    pub is_chosen: bool,
    /// How much more the device has room for, at most.
    pub room: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub in_use: u64,
    pub max_in_use: u64,
    pub allocations: u64,
    pub max_allocation: u64,
    pub refusals: u64,
}

impl Stats {
    pub(super) fn count(&mut self, bytes: u64) {
        self.in_use += bytes;
        self.max_in_use = self.max_in_use.max(self.in_use);
        self.allocations += 1;
        self.max_allocation = self.max_allocation.max(bytes);
    }
}

pub struct Pool<C = LiveChunk> {
    pub stats: Stats,
    pub limit: Option<u64>,
    /// By address. Empty for `Unpooled`, whose chunks are the regions themselves.
    pub chunks: AddressMap<C>,
    /// The chunks whose memory is unmapped.
    asleep: BTreeMap<u64, C>,
}

impl<C> Default for Pool<C> {
    fn default() -> Self {
        Pool { stats: Stats::default(), limit: None, chunks: AddressMap::default(), asleep: BTreeMap::new() }
    }
}

#[derive(Default)]
pub struct DeviceBooks {
    pub pools: Few<PoolKind, Pool>,
    pub driver_pools: BTreeSet<DriverPool>,
    pub total: Option<u64>,
    pub in_use: u64,
    pub alarms: Vec<Alarm>,
    pub tracks: Tracks,
    pub history: History,
    pub uuid: Option<String>,
    thresholds: Thresholds,
    /// The peaks of this era and the one before. An era is an eighth of the allocations so far.
    era_peaks: [u64; 2],
    era_end: u64,
    reported: u64,
    /// The piled bytes at the last time that the trends were judged to be worth no warning.
    passed_over: u64,
    is_looking: bool,
}

impl DeviceBooks {
    pub fn new(thresholds: Thresholds, uuid: Option<String>) -> Self {
        DeviceBooks { thresholds, uuid, total: thresholds.total, ..Self::default() }
    }

    /// A pool that has the device to itself can use no more than its limit, so the thresholds become shares of that.
    pub fn rescale(&mut self, thresholds: Thresholds) {
        if self.pools.iter().all(|(&kind, pool)| kind == PoolKind::Unpooled || pool.stats.allocations == 0) {
            let watermark = self.thresholds.watermark.and(thresholds.watermark);
            self.thresholds = Thresholds { watermark, ..thresholds };
        }
    }

    #[inline]
    pub fn pool(&mut self, kind: PoolKind) -> &mut Pool {
        self.pools.get_or_add(kind, Pool::default)
    }

    pub fn recent_peak(&self) -> u64 {
        self.era_peaks[0].max(self.era_peaks[1])
    }

    /// Puts the allocation on its track. Its pool has counted it.
    #[inline(always)]
    fn charge(&mut self, track: TrackId, facts: &Facts) {
        self.in_use += facts.bytes;
        self.tracks.allocated(track, facts);
        self.tracks.reached(self.in_use, track, facts.time);
        if self.history.wants(facts.time, self.in_use) {
            self.history.record(facts.time, self.in_use, self.tracks.live());
        }
        let allocations = self.tracks.clock.allocations;
        if allocations > self.era_end {
            (self.era_peaks, self.era_end) = ([0, self.era_peaks[0]], allocations + (allocations / 8).max(16));
        }
        self.era_peaks[0] = self.era_peaks[0].max(self.in_use);
        if let Some(level) = self.thresholds.watermark.take_if(|level| self.in_use > *level) {
            self.alarms.push(Alarm::Watermark(level));
        }
        self.passed_over = self.passed_over.min(self.tracks.piled);
        if self.tracks.piled > 0 && !self.is_looking {
            self.raise_if_piled_up();
        }
    }

    /// For a region outside any pool, which is its own chunk.
    pub fn charge_region(&mut self, region: &mut Region) {
        let (origin, bytes) = (&mut region.origin, region.bytes);
        let track = self.tracks.of(&origin.stack, 0);
        self.tracks.mark_unpooled(track);
        self.pool(PoolKind::Unpooled).stats.count(bytes);
        self.charge(track, &Facts::new(bytes, origin));
        origin.track = Some(track);
    }

    pub fn refund_region(&mut self, region: &Region) {
        self.pool(PoolKind::Unpooled).stats.in_use -= region.bytes;
        self.in_use -= region.bytes;
        region.origin.track.inspect(|&track| self.tracks.freed(track, region.bytes));
    }

    /// The growth that is worth a warning, and what must have piled up for the next look at the trends.
    fn levels(&self) -> Option<(u64, u64)> {
        let Thresholds { growth, is_growth_chosen, total, .. } = self.thresholds;
        let mut bytes = growth?;
        // A job that is close to the limit without its leak would never reach the default threshold.
        if let Some(total) = total.filter(|_| !is_growth_chosen) {
            bytes = bytes.min((total.saturating_sub(self.recent_peak()) / 3).max(total / 100));
        }
        let stride = (bytes / 8).max(self.passed_over / 16);
        let bytes = bytes.max(self.reported.saturating_mul(2));
        Some((bytes, bytes.max(self.passed_over + stride)))
    }

    #[inline(never)]
    fn raise_if_piled_up(&mut self) {
        let Some((bytes, _)) = self.levels().filter(|&(_, next)| self.tracks.piled >= next) else { return };
        let Thresholds { is_growth_chosen: is_chosen, total, .. } = self.thresholds;
        let is_urgent = is_chosen || total.is_some_and(|total| self.in_use > total / 4 * 3);
        let room = total.map_or(0, |total| total.saturating_sub(self.recent_peak()));
        self.is_looking = true;
        self.alarms.push(Alarm::Piles(Due { bytes, is_urgent, is_chosen, room }));
    }

    /// See `Ledger::slack`. A pile rises by what an earlier step has kept, which may be more than this step takes, and the
    /// level falls as the device fills. So it is half of the way that is left.
    pub fn slack(&self) -> u64 {
        match self.levels() {
            _ if !self.alarms.is_empty() || self.thresholds.watermark.is_some() => 0,
            Some((_, next)) => next.saturating_sub(self.tracks.piling) / 2,
            None => u64::MAX,
        }
    }

    pub fn looked(&mut self, reported: Option<u64>) {
        self.is_looking = false;
        match reported {
            Some(bytes) => self.reported = bytes,
            None => self.passed_over = self.tracks.piled,
        }
    }

    #[inline(always)]
    pub fn take_chunk(&mut self, kind: PoolKind, address: u64, track: TrackId, facts: &Facts) {
        let pool = self.pools.get_or_add(kind, Pool::default);
        let weights_pass = (self.tracks.maker(track) == Maker::Weights).then_some(0);
        // Its return was missed.
        if let Some(old) = pool.chunks.insert(address, LiveChunk { facts: *facts, track, weights_pass }) {
            pool.stats.in_use -= old.facts.bytes;
            self.in_use -= old.facts.bytes;
            self.tracks.freed(old.track, old.facts.bytes);
        }
        pool.stats.count(facts.bytes);
        self.charge(track, facts);
    }

    #[inline(always)]
    pub fn return_chunk(&mut self, kind: PoolKind, address: u64) {
        let Some(pool) = self.pools.get_mut(kind) else { return };
        if let Some(LiveChunk { facts: Facts { bytes, .. }, track, .. }) = pool.chunks.remove(address) {
            pool.stats.in_use -= bytes;
            self.in_use -= bytes;
            self.tracks.freed(track, bytes);
        } else if let Some(chunk) = pool.asleep.remove(&address) {
            self.tracks.bring_back(chunk.track, 0);
            self.tracks.freed(chunk.track, 0);
        }
    }

    /// The chunks in this span stay on their tracks, with no bytes.
    pub fn set_aside(&mut self, kind: PoolKind, span: Span) {
        let pool = self.pools.get_or_add(kind, Pool::default);
        let inside: Vec<u64> = pool.chunks.iter().map(|(address, _)| address).filter(|&it| span.contains(it)).collect();
        for address in inside {
            let Some(chunk) = pool.chunks.remove(address) else { continue };
            pool.stats.in_use -= chunk.facts.bytes;
            self.in_use -= chunk.facts.bytes;
            self.tracks.set_aside(chunk.track, chunk.facts.bytes);
            pool.asleep.insert(address, chunk);
        }
    }

    pub fn bring_back(&mut self, kind: PoolKind, span: Span, now: Time) {
        let pool = self.pools.get_or_add(kind, Pool::default);
        while let Some((&address, _)) = pool.asleep.range(span.start..span.end()).next() {
            let Some(chunk) = pool.asleep.remove(&address).filter(|_| pool.chunks.get(address).is_none()) else {
                continue;
            };
            pool.stats.in_use += chunk.facts.bytes;
            self.in_use += chunk.facts.bytes;
            self.tracks.bring_back(chunk.track, chunk.facts.bytes);
            self.tracks.reached(self.in_use, chunk.track, now);
            pool.chunks.insert(address, chunk);
        }
        pool.stats.max_in_use = pool.stats.max_in_use.max(pool.stats.in_use);
    }

    /// When the chunk at this address was made, which a graph node has saved.
    #[inline]
    pub fn note_saved(&mut self, address: u64) -> Option<Time> {
        let chunk = self.pools.values_mut().find_map(|pool| pool.chunks.get_mut(address))?;
        let pass = (self.tracks.clock.backward_calls as u32).wrapping_add(1);
        if chunk.weights_pass.is_some_and(|last| last != pass) {
            chunk.weights_pass = Some(pass);
            self.tracks.weight_reached(chunk.track);
        }
        Some(chunk.facts.time)
    }

    /// The tensor at this address now requires a gradient. Checkpointing makes leaves of activations too.
    pub fn note_trainable(&mut self, address: u64) {
        let chunk = self.pools.values_mut().find_map(|pool| pool.chunks.get_mut(address));
        if let Some(chunk) = chunk.filter(|chunk| self.tracks.maker(chunk.track) == Maker::Job) {
            chunk.weights_pass.get_or_insert(0);
        }
    }
}
