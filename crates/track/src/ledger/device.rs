//! One device's running totals, and the triggers that watch them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::address_map::AddressMap;
use super::event::{Chunk, DriverPool, Origin, PoolKind, Region};
use super::few::Few;
use super::tracks::Tracks;
use crate::chunk_map::Span;
use crate::history::History;
use crate::shape::Shape;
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

#[derive(Default)]
pub struct Pool {
    pub stats: Stats,
    pub limit: Option<u64>,
    /// By address. Empty for `Unpooled`, whose chunks are the regions themselves.
    pub chunks: AddressMap<Chunk>,
    /// The chunks whose memory is unmapped.
    asleep: BTreeMap<u64, Chunk>,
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

    /// Puts the allocation on its track.
    #[inline]
    fn charge(&mut self, kind: PoolKind, bytes: u64, origin: &mut Origin, spot: u64, shape: &Option<Shape>) {
        self.pool(kind).stats.count(bytes);
        self.in_use += bytes;
        let track = self.tracks.allocated(origin, spot, bytes, shape);
        if kind == PoolKind::Unpooled {
            self.tracks.mark_unpooled(track);
        }
        self.tracks.reached(self.in_use, track, origin.time);
        origin.track = Some(track);
        if self.history.wants(origin.time, self.in_use) {
            self.history.record(origin.time, self.in_use, self.tracks.live());
        }
        let allocations = self.tracks.clock.allocations;
        if allocations > self.era_end {
            (self.era_peaks, self.era_end) = ([0, self.era_peaks[0]], allocations + (allocations / 8).max(16));
        }
        self.era_peaks[0] = self.era_peaks[0].max(self.in_use);
        if let Some(level) = self.thresholds.watermark.take_if(|level| self.in_use > *level) {
            self.alarms.push(Alarm::Watermark(level));
        }
        if let Some(due) = self.due() {
            self.is_looking = true;
            self.alarms.push(Alarm::Piles(due));
        }
    }

    /// For a region outside any pool, which is its own chunk.
    pub fn charge_region(&mut self, region: &mut Region) {
        self.charge(PoolKind::Unpooled, region.bytes, &mut region.origin, 0, &None);
    }

    fn due(&mut self) -> Option<Due> {
        let (piled, Thresholds { growth, is_growth_chosen, total, .. }) = (self.tracks.piled, self.thresholds);
        self.passed_over = self.passed_over.min(piled);
        let mut bytes = growth.filter(|_| piled > 0 && !self.is_looking)?;
        // A job that is close to the limit without its leak would never reach the default threshold.
        if let Some(total) = total.filter(|_| !is_growth_chosen) {
            bytes = bytes.min((total.saturating_sub(self.recent_peak()) / 3).max(total / 100));
        }
        let stride = (bytes / 8).max(self.passed_over / 16);
        let bytes = bytes.max(self.reported.saturating_mul(2));
        let is_urgent = is_growth_chosen || total.is_some_and(|total| self.in_use > total / 4 * 3);
        (piled >= bytes && piled >= self.passed_over + stride).then(|| {
            let room = total.map_or(0, |total| total.saturating_sub(self.recent_peak()));
            Due { bytes, is_urgent, is_chosen: is_growth_chosen, room }
        })
    }

    pub fn looked(&mut self, reported: Option<u64>) {
        self.is_looking = false;
        match reported {
            Some(bytes) => self.reported = bytes,
            None => self.passed_over = self.tracks.piled,
        }
    }

    #[inline]
    pub fn refund(&mut self, kind: PoolKind, bytes: u64, origin: &Origin) {
        self.pool(kind).stats.in_use -= bytes;
        self.in_use -= bytes;
        if let Some(track) = origin.track {
            self.tracks.freed(track, bytes);
        }
    }

    #[inline]
    pub fn take_chunk(&mut self, kind: PoolKind, address: u64, mut chunk: Chunk, spot: u64) {
        if self.pool(kind).chunks.get(address).is_some() {
            self.return_chunk(kind, address);
        }
        self.charge(kind, chunk.bytes, &mut chunk.origin, spot, &chunk.shape);
        self.pool(kind).chunks.add(address, chunk);
    }

    #[inline]
    pub fn return_chunk(&mut self, kind: PoolKind, address: u64) {
        if let Some(chunk) = self.pools.get_mut(kind).and_then(|pool| pool.chunks.remove(address)) {
            self.refund(kind, chunk.bytes, &chunk.origin);
        } else if let Some(chunk) = self.pools.get_mut(kind).and_then(|pool| pool.asleep.remove(&address)) {
            chunk.origin.track.inspect(|&track| self.tracks.bring_back(track, 0));
            self.refund(kind, 0, &chunk.origin);
        }
    }

    /// The chunks in this span stay on their tracks, with no bytes.
    pub fn set_aside(&mut self, kind: PoolKind, span: Span) {
        let pool = self.pools.get_or_add(kind, Pool::default);
        let inside: Vec<u64> = pool.chunks.iter().map(|(address, _)| address).filter(|&it| span.contains(it)).collect();
        for address in inside {
            let Some(chunk) = pool.chunks.remove(address) else { continue };
            pool.stats.in_use -= chunk.bytes;
            self.in_use -= chunk.bytes;
            chunk.origin.track.inspect(|&track| self.tracks.set_aside(track, chunk.bytes));
            pool.asleep.insert(address, chunk);
        }
    }

    pub fn bring_back(&mut self, kind: PoolKind, span: Span, now: Time) {
        let pool = self.pools.get_or_add(kind, Pool::default);
        while let Some((&address, _)) = pool.asleep.range(span.start..span.end()).next() {
            let Some(chunk) = pool.asleep.remove(&address).filter(|_| pool.chunks.get(address).is_none()) else {
                continue;
            };
            pool.stats.in_use += chunk.bytes;
            self.in_use += chunk.bytes;
            if let Some(track) = chunk.origin.track {
                self.tracks.bring_back(track, chunk.bytes);
                self.tracks.reached(self.in_use, track, now);
            }
            pool.chunks.add(address, chunk);
        }
        pool.stats.max_in_use = pool.stats.max_in_use.max(pool.stats.in_use);
    }

    /// The chunk at this address, which a graph node has saved.
    pub fn note_saved(&mut self, address: u64) -> Option<&Chunk> {
        let chunk = self.pools.values_mut().find_map(|pool| pool.chunks.get_mut(address))?;
        let pass = (self.tracks.clock.backward_calls as u32).wrapping_add(1);
        if let Some(track) = chunk.origin.track.filter(|_| chunk.is_weight && chunk.last_pass != pass) {
            chunk.last_pass = pass;
            self.tracks.weight_reached(track);
        }
        Some(chunk)
    }
}
