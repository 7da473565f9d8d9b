//! Memory over time.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use whyoom_report::{Band, Frame, MemoryKind, Role, RoleBand, Stack, Timeline};
use whyoom_track::history::{MOST_SITES, Reading, SiteKey};
use whyoom_track::time::Time;

use super::stacks::StackTable;

/// The last reading is of `now`. The sites have no names yet.
pub fn of_readings(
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
            let index = *known.entry(SiteKey::of(stack)).or_insert(places.len());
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
    let of_role = |role| RoleBand { role, bytes: readings.iter().map(|it| it.roles[role as usize]).collect() };
    let is_shown = |band: &RoleBand| memory == MemoryKind::Device && most(&band.bytes) > Some(0);
    Timeline {
        roles: Role::ALL.into_iter().map(of_role).filter(is_shown).collect(),
        memory,
        device,
        seconds,
        total_bytes: readings.iter().map(|reading| reading.total).collect(),
        peak_bytes: readings.iter().map(|reading| reading.peak).collect(),
        sites: places.into_iter().take(MOST_SITES).map(band).collect(),
    }
}

/// Native stacks may turn out to share a line.
pub fn name_sites(timeline: &mut Timeline, stacks: &[Stack], frames: &[Frame]) {
    for mut band in std::mem::take(&mut timeline.sites) {
        let stack = &stacks[band.stack];
        (band.location, band.op) = (stack.location.map(|frame| frames[frame].clone()), stack.op.clone());
        let is_same = |other: &&mut Band| {
            other.op == band.op
                && other.location.as_ref().map(Frame::line_key) == band.location.as_ref().map(Frame::line_key)
        };
        match timeline.sites.iter_mut().find(is_same) {
            Some(same) => same.bytes.iter_mut().zip(band.bytes).for_each(|(sum, it)| *sum = sum.saturating_add(it)),
            None => timeline.sites.push(band),
        }
    }
    timeline.sites.sort_by_cached_key(|band| Reverse(most(&band.bytes)));
}

fn most(bytes: &[u64]) -> Option<u64> {
    bytes.iter().copied().max()
}
