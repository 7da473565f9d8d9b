//! What has grown over a whole run. Python frees a leak before the exit's report, so each track remembers its highest climb.
//!
//! docs/ci.md defines growth in the same terms.

use super::Share;
use super::tracks::{Climb, Clock, Track, Tracks};

/// A variable that outlives its step gives one rise, and a prefetched batch two.
const FEWEST_RISES: u64 = 3;
/// Sizes that vary at random set this many records only after millions of steps.
const RECORDS_BEYOND_CHANCE: u64 = 16;

/// A track's highest climb.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summit {
    bytes: u64,
    count: u64,
    /// What it held at first, where it is one tensor that gets larger.
    base: u64,
    /// The highest of the track's other climbs.
    runner_up: u64,
    /// Readings of `time`.
    first_rise: u64,
    last_rise: u64,
    is_by_backward: bool,
    /// The count of allocations when it was given back.
    ended: u64,
    is_beyond_chance: bool,
    is_long: bool,
}

/// A pile that rises with training is timed by that, so that no loading or evaluation makes the training look brief.
fn time(clock: &Clock, is_by_backward: bool) -> u64 {
    if is_by_backward { clock.backward_calls } else { clock.allocations }
}

impl Summit {
    /// For a climb that has been given back, or at the end of the run.
    #[inline]
    pub(super) fn note(&mut self, climb: &Climb, now: &Clock) {
        match climb.last.bytes > self.bytes {
            true => self.replace(climb, now),
            false => self.runner_up = self.runner_up.max(climb.last.bytes),
        }
    }

    #[cold]
    fn replace(&mut self, climb: &Climb, now: &Clock) {
        let Climb { first, last, .. } = climb;
        let is_more_tensors = last.count >= first.count + FEWEST_RISES - 1;
        let swells_at_every_visit = last.rises > 2 * FEWEST_RISES && last.rises > last.visits - first.visits;
        let is_by_backward = climb.across_backward >= FEWEST_RISES - 1;
        *self = Summit {
            bytes: last.bytes,
            count: last.count,
            base: if is_more_tensors { 0 } else { first.bytes },
            runner_up: self.bytes,
            first_rise: time(&first.clock, is_by_backward),
            last_rise: time(&last.clock, is_by_backward),
            is_by_backward,
            ended: now.allocations,
            is_beyond_chance: last.rises >= FEWEST_RISES
                && (is_more_tensors || swells_at_every_visit || last.rises >= RECORDS_BEYOND_CHANCE),
            is_long: climb.is_long(),
        };
    }

    fn is_growth(&self, end: &Clock) -> bool {
        let run = time(end, self.is_by_backward);
        let is_held = self.ended >= end.allocations - end.allocations / 100;
        let is_after_warm_up = self.last_rise > run / 4;
        let is_lasting = self.last_rise - self.first_rise >= run / 10 || (self.is_long && is_held);
        let comes_and_goes = !is_held && self.runner_up >= self.bytes / 2;
        self.is_beyond_chance && is_after_warm_up && is_lasting && !comes_and_goes
    }
}

/// By how much each track has grown, if the run ended now.
pub fn growth(tracks: &Tracks) -> Vec<Share> {
    let pile = |track: &Track| {
        let mut summit = track.summit;
        summit.note(&track.climb, &tracks.clock);
        let bytes = summit.bytes.saturating_sub(summit.base.max(summit.runner_up));
        let share = || Share { stack: track.stack.clone(), bytes, count: summit.count };
        (bytes > 0 && summit.is_growth(&tracks.clock)).then(share)
    };
    tracks.iter().filter_map(|(_, track)| pile(track)).collect()
}

pub fn steps(tracks: &Tracks) -> u64 {
    match tracks.clock.backward_calls {
        0 => tracks.iter().map(|(_, track)| track.visits).max().unwrap_or(0),
        calls => calls,
    }
}
