//! Tells whether an amount of memory keeps rising, from a record of bounded size.
//!
//! The record is the amount's floor: each step says "never below this level since then". What is freed again leaves no step.

use super::MIB;
use crate::report::Climb;

const MOST_STEPS: usize = 64;
/// The latest steps are never merged.
const KEPT_STEPS: usize = 8;
const SMALLEST_GAIN: u64 = 2 * MIB;

#[derive(Clone, Copy, Debug)]
struct Step {
    seconds: f64,
    level: u64,
}

#[derive(Debug)]
pub struct Series {
    /// Never empty. Both fields ascend.
    steps: Vec<Step>,
    /// Since the latest fall.
    high: u64,
    /// The highest that it has fallen from.
    fallen_from: u64,
    deepest_fall: u64,
}

impl Series {
    pub fn new(seconds: f64, level: u64) -> Series {
        Series { steps: vec![Step { seconds, level }], high: level, fallen_from: 0, deepest_fall: 0 }
    }

    pub fn push(&mut self, seconds: f64, level: u64) {
        if level + SMALLEST_GAIN.max(self.high / 16) < self.high {
            (self.fallen_from, self.high) = (self.fallen_from.max(self.high), 0);
        }
        self.high = self.high.max(level);
        self.deepest_fall = self.deepest_fall.max(self.fallen_from.saturating_sub(level));

        let below = self.steps.partition_point(|step| step.level <= level);
        let seconds = self.steps.get(below).map_or(seconds, |undone| undone.seconds);
        self.steps.truncate(below);
        if self.steps.last().is_none_or(|last| level >= last.level + (MIB / 4).max(level / 512)) {
            self.steps.push(Step { seconds, level });
        }
        if self.steps.len() > MOST_STEPS {
            let span = |&index: &usize| self.steps[index + 1].seconds - self.steps[index - 1].seconds;
            let closest = (1..self.steps.len() - KEPT_STEPS).min_by(|a, b| span(a).total_cmp(&span(b)));
            closest.map(|index| self.steps.remove(index));
        }
    }

    pub fn climb(&self, now: f64) -> Option<Climb> {
        self.clear_climb(now).or_else(|| self.climb_under_noise(now))
    }

    /// It is judged by the latter half of its time, so that a start-up's jump counts for nothing.
    fn clear_climb(&self, now: f64) -> Option<Climb> {
        let (steps, last) = (&self.steps, *self.steps.last()?);
        let mut first = steps.partition_point(|step| step.seconds < (steps[0].seconds + last.seconds) / 2.0);
        let gain = last.level - steps[first].level;
        let is_beyond_its_teeth = last.level > self.fallen_from + self.fallen_from / 16 || gain > 2 * self.deepest_fall;
        if steps.len() < 4 || gain < SMALLEST_GAIN.max(last.level / 100) || !is_beyond_its_teeth {
            return None;
        }
        let rate = gain as f64 / (last.seconds - steps[first].seconds);
        let stride = |index: usize| {
            (steps[index].seconds - steps[index - 1].seconds, (steps[index].level - steps[index - 1].level) as f64)
        };
        let (gap, jump) = (first + 1..steps.len()).map(stride).fold((0f64, 0f64), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let patience = (2.0 * gap).max(0.5);
        let is_alike = |(seconds, bytes): (f64, f64)| seconds <= patience && bytes <= jump + 4.0 * rate * seconds;
        while first > 0 && is_alike(stride(first)) {
            first -= 1;
        }
        // A job that is short of memory stalls for seconds before it is killed.
        let stall = ((last.seconds - steps[first].seconds) * 2.0 / 3.0).min(5.0);
        (now - last.seconds <= patience.max(stall)).then(|| climb(&steps[first..], rate, now - last.seconds))
    }

    /// For an amount that swings by more than it gains, such as an array that is copied each time that it grows.
    fn climb_under_noise(&self, now: f64) -> Option<Climb> {
        let (start, span) = (self.steps[0].seconds, now - self.steps[0].seconds);
        let floor_at = |share: f64| self.steps.partition_point(|step| step.seconds <= start + share * span).max(1) - 1;
        let marks = [0.25, 0.5, 0.75, 0.875].map(floor_at);
        let levels = marks.map(|index| self.steps[index].level);
        let least = SMALLEST_GAIN.max(levels[3] / 32);
        let rate = (levels[3] - levels[0]) as f64 / (0.625 * span);
        let rises_throughout = levels.windows(2).all(|two| two[1] >= two[0] + least);
        let has_swung = self.deepest_fall > 0 && span >= 1.0;
        (has_swung && rises_throughout).then(|| climb(&self.steps[marks[0]..=marks[3]], rate, 0.0))
    }
}

fn climb(steps: &[Step], rate: f64, quiet_seconds: f64) -> Climb {
    let (first, last) = (steps[0], steps[steps.len() - 1]);
    Climb {
        bytes: last.level - first.level,
        seconds: last.seconds - first.seconds,
        bytes_per_second: rate as u64,
        rises: steps.len() as u64 - 1,
        quiet_seconds,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::stride::Random;

    /// Reads `mib` four times a second. Gives the climb at each reading.
    fn climbs(seconds: u64, mut mib: impl FnMut(f64) -> f64) -> Vec<Option<Climb>> {
        let mut series = Series::new(0.0, 0);
        let read = |tick: u64| {
            let now = tick as f64 / 4.0;
            series.push(now, (mib(now) * MIB as f64) as u64);
            assert!(series.steps.len() <= MOST_STEPS);
            series.climb(now)
        };
        (1..=4 * seconds).map(read).collect()
    }

    fn rate_at_end(seconds: u64, mib: impl FnMut(f64) -> f64) -> f64 {
        let climbs = climbs(seconds, mib);
        assert!(climbs[climbs.len() - 20..].iter().all(Option::is_some));
        climbs[climbs.len() - 1].unwrap().bytes_per_second as f64 / MIB as f64
    }

    #[test]
    fn leaks_of_every_shape_climb_at_their_rate() {
        let mut random = Random(1);
        for (rate, truth) in [
            (rate_at_end(30, |t| 10.0 * t), 10.0),
            (rate_at_end(100_000, |t| 5000.0 + t / 10.0), 0.1),
            (rate_at_end(3300, |t| 600.0 * (t / 600.0).floor()), 1.0),
            (rate_at_end(4000, |t| 900.0 + 5.0 * (t - 3900.0).max(0.0)), 5.0),
            (rate_at_end(600, |t| t + 50.0 * (t % 7.0)), 1.0),
            (rate_at_end(600, |t| t * (1 + random.below(2)) as f64), 1.0),
        ] {
            assert!((rate / truth - 1.0).abs() < 0.35, "{rate} for {truth}");
        }
    }

    #[test]
    fn a_jump_at_the_start_is_no_part_of_the_climb() {
        let climb = climbs(100, |t| 5000.0 + 10.0 * t).pop().flatten().unwrap();
        assert!(climb.bytes.abs_diff(1000 * MIB) < 50 * MIB, "{climb:?}");
    }

    #[test]
    fn what_has_stopped_or_only_swings_does_not_climb() {
        let mut random = Random(1);
        for (after, climbs) in [
            (70, climbs(200, |t| 100.0 * t.min(60.0))),
            (90, climbs(600, |t| 100.0 * t.min(60.0) + 200.0 * (t % 5.0))),
            (101, climbs(1000, |t| 10.0 * (t % 100.0))),
            (30, climbs(1000, |_| 500.0 + random.below(300) as f64)),
            (5, climbs(1000, |t| 100.0 * t.min(2.0) + if t > 500.0 { 4000.0 } else { 0.0 })),
        ] {
            assert_eq!(climbs[4 * after..].iter().position(Option::is_some), None, "after {after}");
        }
    }
}
