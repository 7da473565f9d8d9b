//! Memory over time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::stacks::StackTable;
use super::{Frame, MemoryKind, Stack, StackId};
use crate::history::{MOST_PLACES, Place, Reading};
use crate::ledger::Time;

/// Readings of one device, or of this process's host RAM. Each list has a value for each reading, oldest first. The last
/// reading is the report's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    /// `device` or `host`.
    pub memory: MemoryKind,
    pub device: Option<u32>,
    pub seconds: Vec<f64>,
    /// In use on the device, or resident on the host. What the sites leave of it belongs to others.
    pub total_bytes: Vec<u64>,
    /// The highest total since the reading before.
    pub peak_bytes: Vec<u64>,
    /// The few that held most, largest first.
    pub sites: Vec<Band>,
}

/// What one site held. It is 0 at a reading where the site was not among the largest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Band {
    pub location: Option<Frame>,
    pub op: Option<String>,
    /// One of its stacks.
    #[serde(default)]
    pub stack: StackId,
    pub bytes: Vec<u64>,
}

impl Timeline {
    /// The last reading is of `now`. The sites have no names yet.
    pub(super) fn of(
        memory: MemoryKind,
        device: Option<u32>,
        readings: &[Reading],
        now: Time,
        stacks: &mut StackTable,
    ) -> Timeline {
        let (mut places, mut known) = (Vec::new(), FxHashMap::default());
        // From the latest, whose stacks the report has anyway.
        for (moment, reading) in readings.iter().enumerate().rev() {
            for (stack, bytes) in &reading.places {
                let index = *known.entry(Place::of(stack)).or_insert(places.len());
                if index == places.len() {
                    places.push((stack, vec![0; readings.len()]));
                }
                places[index].1[moment] = *bytes;
            }
        }
        places.sort_by_cached_key(|(_, bytes)| Reverse(most(bytes)));
        let band = |(stack, bytes)| Band { location: None, op: None, stack: stacks.id(stack), bytes };
        let mut seconds: Vec<f64> = readings.iter().map(|reading| reading.time.min(now).seconds()).collect();
        seconds.last_mut().into_iter().for_each(|last| *last = now.seconds());
        Timeline {
            memory,
            device,
            seconds,
            total_bytes: readings.iter().map(|reading| reading.total).collect(),
            peak_bytes: readings.iter().map(|reading| reading.peak).collect(),
            sites: places.into_iter().take(MOST_PLACES).map(band).collect(),
        }
    }

    /// Native stacks may turn out to share a line.
    pub(super) fn name_sites(&mut self, stacks: &[Stack], frames: &[Frame]) {
        for mut band in std::mem::take(&mut self.sites) {
            let stack = &stacks[band.stack];
            (band.location, band.op) = (stack.location.map(|frame| frames[frame].clone()), stack.op.clone());
            let is_same = |other: &&mut Band| {
                other.op == band.op
                    && other.location.as_ref().map(Frame::line_key) == band.location.as_ref().map(Frame::line_key)
            };
            match self.sites.iter_mut().find(is_same) {
                Some(same) => same.bytes.iter_mut().zip(band.bytes).for_each(|(sum, it)| *sum = sum.saturating_add(it)),
                None => self.sites.push(band),
            }
        }
        self.sites.sort_by_cached_key(|band| Reverse(most(&band.bytes)));
    }

    pub(super) fn is_even(&self) -> bool {
        let lists = self.sites.iter().map(|band| &band.bytes).chain([&self.total_bytes, &self.peak_bytes]);
        lists.map(Vec::len).all(|length| length == self.seconds.len())
    }
}

fn most(bytes: &[u64]) -> Option<u64> {
    bytes.iter().copied().max()
}
