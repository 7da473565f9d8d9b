//! Follows what each allocating spot keeps from one step to the next, with no help from the program.
//!
//! A track is one stack at one instruction, in one `nn.Module` object. Layers that share a line therefore have a track
//! each, and a track is visited again only when a loop has come round. What it still holds at that moment has survived a
//! step, and each new high of that is a rise.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyoom_report::Role;

use super::event::TrackId;
use super::live::Facts;
use super::passes::{Pass, Passes};
use super::peak::{Held, Peak, PeakShare, PeakSnapshot};
use crate::floor::{Climb, Mark, Summit};
use crate::frames::Maker;
use crate::history::Live;
use crate::shape::Shape;
use crate::stack::Stack;
use crate::time::{Clock, Time};

/// One op makes up to this many tensors, such as a result, a mean and a variance.
const MOST_OUTPUTS: u32 = 3;
/// The rest of a spot is the instruction.
const MODULE_IN_A_SPOT: u64 = (1 << 48) - 1;
const FEWEST_BEFORE_PRUNING: usize = 1 << 14;
/// Half of what the shortest climb has that is long.
const RISES_OF_A_PILE_IN_THE_MAKING: u64 = 8;

/// What every chunk touches, up to the bytes of the climb's last mark, lies in two cache lines.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
pub struct Track {
    pub stack: Arc<Stack>,
    /// How often a request was the largest yet.
    pub records: u64,
    largest: u64,
    pub(super) visits: u64,
    latest: Clock,
    latest_bytes: u64,
    latest_call: u32,
    /// Allocations in a row with none on another track.
    run: u32,
    /// The allocations of that run all had one size, and nothing was freed between them.
    is_run_even: bool,
    /// These three are the stack's, which would otherwise have to be fetched.
    maker: Maker,
    has_python: bool,
    ends_in_own_code: bool,
    pub live_bytes: u64,
    pub live_count: u64,
    /// The bytes of the peak that `at_peak` is of.
    saved_for: u64,
    pub climb: Climb,
    /// The highest climb that was given back, such as a forward pass or an evaluation.
    pub given_back: u64,
    /// The highest climb of several rises that a backward pass gave back.
    pub unrolled: u64,
    pub summit: Summit,
    at_peak: Held,
    /// The chunks in `live_count` that have been set aside.
    asleep: u64,
    is_unpooled: bool,
    pub(super) spot: u64,
    record: Record,
    /// The record that stood before the visit that set `record`.
    former: Record,
}

/// A track's largest request so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub bytes: u64,
    pub shape: Option<Shape>,
    pub visit: u64,
}

/// What a report needs of every track, to follow a step through the model.
#[derive(Clone, Debug)]
pub struct Trail {
    pub stack: Arc<Stack>,
    /// The address of the `nn.Module` that makes its tensors, or 0.
    pub module: u64,
    pub visits: u64,
    pub latest: Clock,
    pub live_bytes: u64,
    pub record: Record,
    /// The record that stood before the visit that set `record`.
    pub former: Record,
}

const _: () = assert!(std::mem::offset_of!(Track, climb.last.bytes) + size_of::<u64>() <= 128);

impl Track {
    fn new(stack: Arc<Stack>, spot: u64) -> Track {
        Track {
            maker: stack.maker,
            has_python: !stack.python.is_empty(),
            ends_in_own_code: stack.ends_in_own_code,
            spot,
            record: Record::default(),
            former: Record::default(),
            stack,
            climb: Climb::default(),
            given_back: 0,
            unrolled: 0,
            summit: Summit::default(),
            records: 0,
            live_bytes: 0,
            live_count: 0,
            largest: 0,
            visits: 0,
            latest: Clock::default(),
            latest_bytes: 0,
            latest_call: 0,
            run: 0,
            is_run_even: true,
            saved_for: 0,
            at_peak: Held::default(),
            asleep: 0,
            is_unpooled: false,
        }
    }

    fn held_at(&self, peak: &Peak) -> Held {
        match self.saved_for == peak.bytes {
            true => self.at_peak,
            false => Held { bytes: self.live_bytes, count: self.live_count - self.asleep },
        }
    }

    /// Call this before each change to what the track holds.
    #[inline]
    fn save_for(&mut self, peak: &Peak) {
        if self.saved_for != peak.bytes {
            (self.at_peak, self.saved_for) = (self.held_at(peak), peak.bytes);
        }
    }

    #[cold]
    fn set_record(&mut self, bytes: u64, shape: Option<Shape>) {
        if self.record.visit != self.visits {
            self.former = self.record;
        }
        (self.records, self.largest) = (self.records + 1, bytes);
        self.record = Record { bytes, shape, visit: self.visits };
    }

    fn role(&self) -> Role {
        if self.is_unpooled && self.stack.framework().is_none() && !self.stack.python.is_empty() {
            return Role::Workspace;
        }
        self.stack.purpose.role(self.record.shape)
    }

    pub(super) fn trail(&self) -> Trail {
        let Track { visits, latest, live_bytes, record, former, .. } = *self;
        let module = if self.stack.module_call.is_some() { self.spot & MODULE_IN_A_SPOT } else { 0 };
        Trail { stack: self.stack.clone(), module, visits, latest, live_bytes, record, former }
    }

    pub(super) fn latest_repeat(&self) -> Option<(Arc<Stack>, u64)> {
        (self.visits > 1).then(|| (self.stack.clone(), self.latest.allocations))
    }

    /// The bytes that count towards a warning.
    pub fn piled(&self) -> u64 {
        if self.climb.is_long() { self.climb.last.bytes.saturating_sub(self.given_back) } else { 0 }
    }

    /// The bytes that count towards a warning, or may soon.
    fn piling(&self) -> u64 {
        let Mark { rises, bytes, .. } = self.climb.last;
        if rises >= RISES_OF_A_PILE_IN_THE_MAKING { bytes.saturating_sub(self.given_back) } else { 0 }
    }

    /// A loop of one op cannot be told from one op that makes many tensors, except by how long and how evenly it runs.
    #[inline(always)]
    fn is_visited(&self, now: &Clock, call: u32) -> bool {
        match self.maker {
            _ if call != 0 && call == self.latest_call => false,
            // These loop over parameters.
            Maker::Weights | Maker::Optimiser | Maker::Backward | Maker::Tree => {
                self.visits == 0 || now.work > self.latest.work
            }
            Maker::Model | Maker::Job if call != 0 => true,
            Maker::Model | Maker::Job => {
                self.run == 0
                    || !self.has_python
                    || now.backward_calls > self.latest.backward_calls
                    || (self.run >= MOST_OUTPUTS && (self.is_run_even || self.ends_in_own_code))
                    || (self.live_count == 1 && now.frees > self.latest.frees)
            }
        }
    }
}

#[derive(Default)]
pub struct Tracks {
    pub clock: Clock,
    /// The sum of `Track::piled`.
    pub piled: u64,
    /// The sum of `Track::piling`.
    pub piling: u64,
    pub passes: Passes,
    /// What is live, by `Maker`.
    made: [u64; Maker::COUNT],
    peak: Peak,
    ids: FxHashMap<(usize, u64), TrackId>,
    /// A vacant one has no visits. `Option`'s tag would lie in a cache line that nothing else needs.
    tracks: Vec<Track>,
    vacant: Vec<TrackId>,
    kept_at_last_pruning: usize,
    last_pruning: Clock,
}

impl Tracks {
    pub fn iter(&self) -> impl Iterator<Item = (TrackId, &Track)> {
        (0..).map(TrackId).zip(&self.tracks).filter(|(_, track)| track.visits > 0)
    }

    /// Each track whose highest climb of the whole run has risen, with that climb in place of its present one.
    pub fn summits(&self) -> Vec<Track> {
        let at_its_summit = |(_, track): (_, &Track)| {
            let mut summit = track.summit.clone();
            summit.note(&track.climb, &self.clock);
            Some(Track { climb: *summit.climb.take()?, summit, ..track.clone() })
        };
        self.iter().filter_map(at_its_summit).collect()
    }

    /// The backward calls, or with none the most visits of any track.
    pub fn steps(&self) -> u64 {
        match self.clock.backward_calls {
            0 => self.iter().map(|(_, track)| track.visits).max().unwrap_or(0),
            calls => calls,
        }
    }

    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn live(&self) -> impl Iterator<Item = Live<'_>> {
        let live = self.iter().filter(|(_, track)| track.live_bytes > 0);
        live.map(|(_, track)| (&track.stack, track.role(), track.live_bytes))
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak.bytes
    }

    /// `None` if nothing was ever in use.
    pub fn at_peak(&self) -> Option<PeakSnapshot> {
        let Peak { bytes, time, backward_calls, track } = self.peak;
        let stack = self.tracks.get(track.0 as usize).filter(|_| bytes > 0)?.stack.clone();
        let share = |(_, track): (_, &Track)| {
            let held = Some(track.held_at(&self.peak)).filter(|held| held.bytes > 0)?;
            let (role, shape) = (track.role(), track.record.shape);
            Some(PeakShare { stack: track.stack.clone(), is_unpooled: track.is_unpooled, role, shape, held })
        };
        Some(PeakSnapshot { time, backward_calls, stack, shares: self.iter().filter_map(share).collect() })
    }

    /// This track has just brought the device's memory in use to this level.
    #[inline]
    pub fn reached(&mut self, bytes: u64, track: TrackId, time: Time) {
        if bytes > self.peak.bytes {
            self.peak = Peak { bytes, time, backward_calls: self.clock.backward_calls, track };
        }
    }

    /// The id stays this stack's and this spot's until the next pruning.
    pub fn of(&mut self, stack: &Arc<Stack>, spot: u64) -> TrackId {
        let key = (Arc::as_ptr(stack) as usize, spot);
        self.ids.get(&key).copied().unwrap_or_else(|| self.add(key, stack))
    }

    pub fn get(&self, id: TrackId) -> &Track {
        &self.tracks[id.0 as usize]
    }

    #[inline(always)]
    pub fn maker(&self, id: TrackId) -> Maker {
        self.get(id).maker
    }

    #[inline(always)]
    pub fn allocated(&mut self, id: TrackId, facts: &Facts) {
        let &Facts { bytes, time, call, .. } = facts;
        let (clock, track) = (&mut self.clock, &mut self.tracks[id.0 as usize]);
        let is_next = track.visits > 0 && track.latest.allocations == clock.allocations;
        track.run = if is_next { track.run.saturating_add(1) } else { 0 };
        let is_even = bytes == track.latest_bytes && clock.frees == track.latest.frees;
        track.is_run_even = track.run <= 1 || (track.is_run_even && is_even);
        clock.allocations += 1;
        if track.is_visited(clock, call) {
            if track.maker == Maker::Model {
                clock.work += u64::from(track.visits > 0);
                clock.new_layers += u64::from(track.visits == 0 || track.latest.backward_calls < clock.backward_calls);
            } else if call != 0 && track.maker == Maker::Job && track.stack.calls_own_function {
                clock.work += 1;
            }
            track.visits += 1;
            if track.live_bytes > track.climb.last.bytes {
                (self.piled, self.piling) = (self.piled - track.piled(), self.piling - track.piling());
                track.climb.has_varied_sizes |= bytes != track.latest_bytes;
                track.climb.rise(Mark {
                    clock: *clock,
                    time,
                    visits: track.visits,
                    rises: track.climb.last.rises + 1,
                    bytes: track.live_bytes,
                    count: track.live_count,
                });
                (self.piled, self.piling) = (self.piled + track.piled(), self.piling + track.piling());
            }
        }
        if bytes > track.largest {
            track.set_record(bytes, facts.shape);
        }
        (track.latest, track.latest_bytes, track.latest_call) = (*clock, bytes, call);
        track.save_for(&self.peak);
        self.made[track.maker as usize] += bytes;
        track.live_bytes += bytes;
        track.live_count += 1;
    }

    #[inline(always)]
    pub fn freed(&mut self, id: TrackId, bytes: u64) {
        self.clock.frees += 1;
        let track = &mut self.tracks[id.0 as usize];
        track.save_for(&self.peak);
        self.made[track.maker as usize] -= bytes;
        track.live_bytes -= bytes;
        track.live_count -= 1;
        if track.live_bytes < track.climb.last.bytes / 4 {
            (self.piled, self.piling) = (self.piled - track.piled(), self.piling - track.piling());
            track.given_back = track.given_back.max(track.climb.last.bytes);
            track.summit.note(&track.climb, &self.clock);
            let Mark { rises, clock, bytes, .. } = std::mem::take(&mut track.climb).last;
            if rises > 2 && clock.backward_calls < self.clock.backward_calls {
                track.unrolled = track.unrolled.max(bytes);
            }
        }
    }

    /// The chunk stays on its track, with no bytes.
    pub fn set_aside(&mut self, id: TrackId, bytes: u64) {
        let track = &mut self.tracks[id.0 as usize];
        track.save_for(&self.peak);
        self.made[track.maker as usize] -= bytes;
        track.live_bytes -= bytes;
        track.asleep += 1;
    }

    pub fn bring_back(&mut self, id: TrackId, bytes: u64) {
        let track = &mut self.tracks[id.0 as usize];
        track.save_for(&self.peak);
        self.made[track.maker as usize] += bytes;
        track.live_bytes += bytes;
        track.asleep -= 1;
    }

    pub fn mark_unpooled(&mut self, id: TrackId) {
        self.tracks[id.0 as usize].is_unpooled = true;
    }

    pub fn backward(&mut self) {
        let [model, job, gradients] = [Maker::Model, Maker::Job, Maker::Backward].map(|it| self.made[it as usize]);
        self.passes.add(Pass { model, job, gradients });
        self.clock.backward_calls += 1;
        self.clock.work += 1;
    }

    /// A weight was used for the first time since the last backward call. One that has only just been made is an input.
    pub fn weight_reached(&mut self, id: TrackId) {
        let age = self.clock.allocations - self.tracks[id.0 as usize].latest.allocations;
        self.clock.new_layers += u64::from(age > 8);
    }

    #[cold]
    fn add(&mut self, key: (usize, u64), stack: &Arc<Stack>) -> TrackId {
        let id = self.vacant.pop().unwrap_or(TrackId(self.tracks.len() as u32));
        match self.tracks.get_mut(id.0 as usize) {
            Some(track) => *track = Track::new(stack.clone(), key.1),
            None => self.tracks.push(Track::new(stack.clone(), key.1)),
        }
        self.ids.insert(key, id);
        id
    }

    pub(super) fn is_pruning_due(&self) -> bool {
        self.ids.len() >= FEWEST_BEFORE_PRUNING.max(2 * self.kept_at_last_pruning)
    }

    /// Keeps the table to what is live, was live at the peak, or is in recent use.
    pub(super) fn prune(&mut self) {
        self.ids.retain(|_, id| {
            let track = &mut self.tracks[id.0 as usize];
            let is_idle = track.live_count == 0
                && track.held_at(&self.peak).bytes == 0
                && (track.visits == 1 || track.latest.allocations <= self.last_pruning.allocations);
            if is_idle {
                track.visits = 0;
                self.vacant.push(*id);
            }
            !is_idle
        });
        (self.kept_at_last_pruning, self.last_pruning) = (self.ids.len(), self.clock);
    }
}

#[derive(Clone, Debug)]
pub struct StackTotal {
    pub stack: Arc<Stack>,
    pub bytes: u64,
    pub count: u64,
}
