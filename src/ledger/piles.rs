//! What has grown over a whole run. Python frees a leak before the exit's report, so each track remembers its highest climb.
//!
//! docs/ci.md defines growth in the same terms.

use super::Share;
use super::tracks::{Climb, Clock, Track};

/// A variable that outlives its step gives one rise, and a prefetched batch two.
const FEWEST_RISES: u64 = 3;
/// Sizes that vary at random set this many records only after millions of steps.
const RECORDS_BEYOND_CHANCE: u64 = 16;

/// A track's highest climb. Its times are counts of the device's allocations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summit {
    bytes: u64,
    count: u64,
    /// What it held at first, where it is one tensor that gets larger.
    base: u64,
    /// The highest of the track's other climbs.
    runner_up: u64,
    first_rise: u64,
    last_rise: u64,
    ended: u64,
    is_beyond_chance: bool,
    is_long: bool,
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
        *self = Summit {
            bytes: last.bytes,
            count: last.count,
            base: if is_more_tensors { 0 } else { first.bytes },
            runner_up: self.bytes,
            first_rise: first.clock.allocations,
            last_rise: last.clock.allocations,
            ended: now.allocations,
            is_beyond_chance: last.rises >= FEWEST_RISES
                && (is_more_tensors || swells_at_every_visit || last.rises >= RECORDS_BEYOND_CHANCE),
            is_long: climb.is_long(),
        };
    }
}

/// By how much the track has grown, if the run ended now.
pub fn growth(track: &Track, now: &Clock) -> Option<Share> {
    let mut summit = track.summit;
    summit.note(&track.climb, now);
    let run = now.allocations;
    let is_after_warm_up = summit.last_rise > run / 4;
    let is_lasting = summit.last_rise - summit.first_rise >= run / 10 || (summit.is_long && summit.ended == run);
    let bytes = summit.bytes.saturating_sub(summit.base.max(summit.runner_up));
    (summit.is_beyond_chance && is_after_warm_up && is_lasting && bytes > 0).then(|| Share {
        stack: track.stack.clone(),
        bytes,
        count: summit.count,
    })
}
