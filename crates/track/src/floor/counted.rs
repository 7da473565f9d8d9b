//! The floor of one track on a device, in constant space.

use super::rule::{FEWEST_RISES, Floor, Unit};
use crate::time::{Clock, Time};

/// The rises after which a pile may be warned of. A loop with no backward pass is the weaker sign of a step.
const RISES_ACROSS_BACKWARD: u64 = 16;
const RISES: u64 = 48;

/// A track at one of its rises.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Mark {
    pub bytes: u64,
    pub count: u64,
    pub rises: u64,
    pub visits: u64,
    pub time: Time,
    pub clock: Clock,
}

/// A track's rises since it last gave most of its memory back.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Climb {
    pub last: Mark,
    pub first: Mark,
    /// Between a quarter and a half of the way. Rates are taken from here, so that a late start does not dilute them.
    pub older: Mark,
    pub newer: Mark,
    /// Rises with a backward call since the one before.
    pub across_backward: u64,
    /// The most allocations between two rises.
    pub longest_gap: u64,
    pub has_varied_sizes: bool,
}

impl Climb {
    pub fn is_long(&self) -> bool {
        self.across_backward >= RISES_ACROSS_BACKWARD || self.last.rises >= RISES
    }

    pub fn floor(&self, now: &Clock) -> Floor {
        let since = |mark: &Mark, now: &Clock| (now.allocations - mark.clock.allocations) as f64;
        Floor {
            rises: self.last.rises,
            unit: Unit::Allocations,
            span: since(&self.older, &self.last.clock),
            longest_gap: self.longest_gap as f64,
            quiet: since(&self.last, now),
        }
    }

    /// Whether it keeps a larger tensor at each step, and not one more.
    pub fn is_swelling(&self) -> bool {
        self.last.count + 1 < self.first.count + FEWEST_RISES.min(self.last.rises)
    }

    /// Whether backward passes ran between the rises.
    pub fn spans_backward_passes(&self) -> bool {
        self.across_backward + 1 >= FEWEST_RISES.min(self.last.rises)
    }

    pub(crate) fn rise(&mut self, now: Mark) {
        if now.rises == 1 {
            (self.first, self.older, self.newer) = (now, now, now);
        } else {
            self.across_backward += u64::from(now.clock.backward_calls > self.last.clock.backward_calls);
            self.longest_gap = self.longest_gap.max(now.clock.allocations - self.last.clock.allocations);
            if now.rises.is_power_of_two() {
                self.older = std::mem::replace(&mut self.newer, now);
            }
        }
        self.last = now;
    }
}

/// A track's highest climb. Python frees a leak before the report at exit, so this outlasts the tensors.
#[derive(Clone, Debug, Default)]
pub struct Summit {
    bytes: u64,
    /// `None` if it had too few rises to be growth, as most have.
    pub climb: Option<Box<Climb>>,
    /// The count of allocations when it was given back.
    pub ended: u64,
    /// The bytes of the highest of the track's other climbs.
    pub runner_up: u64,
}

impl Summit {
    /// For a climb that has been given back, or at the end of the run.
    #[inline]
    pub fn note(&mut self, climb: &Climb, now: &Clock) {
        match climb.last.bytes > self.bytes {
            true => self.replace(climb, now),
            false => self.runner_up = self.runner_up.max(climb.last.bytes),
        }
    }

    #[cold]
    fn replace(&mut self, climb: &Climb, now: &Clock) {
        let kept = climb.floor(now).has_risen().then(|| Box::new(*climb));
        *self = Summit { bytes: climb.last.bytes, climb: kept, ended: now.allocations, runner_up: self.bytes };
    }
}
