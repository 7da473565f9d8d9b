//! Memory over time, in bounded space: whenever the readings are too many, every other one goes and the interval doubles.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyoom_report::Role;

use crate::frames::PythonFrame;
use crate::role;
use crate::stack::Stack;
use crate::time::Time;

const MOST_READINGS: usize = 128;
const FIRST_INTERVAL: u64 = 1_000_000;
pub const MOST_SITES: usize = 12;

#[derive(Clone, Debug)]
pub struct Reading {
    pub time: Time,
    pub total: u64,
    /// The highest total since the reading before.
    pub peak: u64,
    /// The places that held most, each with one of its stacks.
    pub places: Vec<(Arc<Stack>, u64)>,
    /// In the order of `Role::ALL`.
    pub roles: [u64; Role::ALL.len()],
}

/// What one stack holds now, and what that is for.
pub type Live<'a> = (&'a Arc<Stack>, Role, u64);

#[derive(Default)]
pub struct History {
    due: Time,
    /// When the wait for a good moment ends.
    overdue: Option<Time>,
    peak: u64,
    halvings: u32,
    readings: Vec<Reading>,
}

/// A site, as far as that can be told before native frames have names.
#[derive(PartialEq, Eq, Hash)]
pub enum SiteKey<'a> {
    Line(&'a PythonFrame, Option<&'a str>),
    Stack(*const Stack),
}

impl SiteKey<'_> {
    pub fn of(stack: &Stack) -> SiteKey<'_> {
        stack
            .own_line()
            .or(stack.python.first())
            .map_or(SiteKey::Stack(stack), |at| SiteKey::Line(at, stack.op.as_deref()))
    }
}

impl History {
    /// Takes note of the total, and says whether to `record` it.
    #[inline]
    pub fn wants(&mut self, now: Time, total: u64) -> bool {
        self.peak = self.peak.max(total);
        now >= self.due && self.is_good_moment(now, total)
    }

    /// A training step's memory is a sawtooth, and readings at any point of it would look like noise. So they wait for a top.
    #[cold]
    fn is_good_moment(&mut self, now: Time, total: u64) -> bool {
        let overdue = Time(now.0 + self.interval());
        total >= self.peak - self.peak / 16 || now >= *self.overdue.get_or_insert(overdue)
    }

    fn interval(&self) -> u64 {
        FIRST_INTERVAL << self.halvings
    }

    #[cold]
    pub fn record<'a>(&mut self, now: Time, total: u64, live: impl Iterator<Item = Live<'a>>) {
        if self.readings.len() == MOST_READINGS {
            let later = |pair: &[Reading]| Reading { peak: pair[0].peak.max(pair[1].peak), ..pair[1].clone() };
            // The first stays as it is, since it shows where the job started from.
            let pairs = self.readings[1..MOST_READINGS - 1].chunks(2).map(later);
            let [first, last] = [0, MOST_READINGS - 1].map(|index| self.readings[index].clone());
            self.readings = [first].into_iter().chain(pairs).chain([last]).collect();
            self.halvings += 1;
        }
        self.readings.push(self.reading(now, total, live));
        (self.peak, self.due, self.overdue) = (0, Time(now.0 + self.interval()), None);
    }

    /// The readings so far, and one of the present.
    pub fn until<'a>(&self, now: Time, total: u64, live: impl Iterator<Item = Live<'a>>) -> Vec<Reading> {
        self.readings.iter().cloned().chain([self.reading(now, total, live)]).collect()
    }

    fn reading<'a>(&self, time: Time, total: u64, live: impl Iterator<Item = Live<'a>>) -> Reading {
        // Stacks first, since a line is hashed by its names.
        let mut stacks: FxHashMap<*const Stack, (&Arc<Stack>, u64)> = FxHashMap::default();
        let mut roles = [0; Role::ALL.len()];
        for (stack, role, bytes) in live.filter(|&(.., bytes)| bytes > 0) {
            roles[role as usize] += bytes;
            stacks.entry(Arc::as_ptr(stack)).or_insert((stack, 0)).1 += bytes;
        }
        let excess = role::beyond_the_weights(roles[Role::Gradients as usize], roles[Role::Weights as usize]);
        roles[Role::Gradients as usize] -= excess;
        roles[Role::Activations as usize] += excess;
        let mut places: FxHashMap<SiteKey, (&Arc<Stack>, u64)> = FxHashMap::default();
        for (stack, bytes) in stacks.into_values() {
            places.entry(SiteKey::of(stack)).or_insert((stack, 0)).1 += bytes;
        }
        let mut places: Vec<_> = places.into_values().collect();
        places.sort_unstable_by_key(|&(_, bytes)| Reverse(bytes));
        let places = places.into_iter().take(MOST_SITES).map(|(stack, bytes)| (stack.clone(), bytes)).collect();
        Reading { time, total, peak: self.peak.max(total), places, roles }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::python;

    /// A total for every 100 microseconds.
    fn after(totals: impl Iterator<Item = u64>) -> Vec<Reading> {
        let mut history = History::default();
        for (tick, total) in totals.enumerate() {
            let now = Time(tick as u64 * 100_000);
            if history.wants(now, total) {
                history.record(now, total, [].into_iter());
            }
        }
        history.readings
    }

    #[test]
    fn a_long_run_is_covered_evenly_by_few_readings_and_keeps_a_brief_peak() {
        let readings = after((0..3_000_000).map(|tick| if tick == 12_345 { 900 } else { 100 }));
        assert!((64..=128).contains(&readings.len()));
        assert_eq!(readings[0].time, Time(0));
        assert!(readings.windows(2).all(|pair| pair[1].time.seconds() - pair[0].time.seconds() < 300.0 / 32.0));
        assert!(readings.last().unwrap().time.seconds() > 290.0);
        let peaks: Vec<u64> = readings.iter().map(|reading| reading.peak).filter(|&peak| peak != 100).collect();
        assert_eq!(peaks, [900]);
    }

    #[test]
    fn a_sawtooth_is_read_near_its_tops() {
        let readings = after((0..1_000_000).map(|tick| tick % 97));
        assert!(readings[1..].iter().all(|reading| reading.total >= 90));
    }

    #[test]
    fn so_is_one_that_comes_in_bursts() {
        let mut history = History::default();
        for tick in 0..10_000 {
            let (now, total) = (Time(tick / 100 * 1_000_000_000 + tick % 100), tick % 100);
            if history.wants(now, total) {
                history.record(now, total, [].into_iter());
            }
        }
        assert!(history.readings.len() > 50 && history.readings[1..].iter().all(|reading| reading.total >= 90));
    }

    #[test]
    fn stacks_through_one_line_are_one_place() {
        let through = |layer| python(&[("/site-packages/torch/nn.py", layer, 1), ("/job/train.py", "step", 7)]);
        let (first, second, other) = (through("linear"), through("relu"), python(&[("/job/train.py", "step", 8)]));
        let live = [(&first, 20), (&other, 30), (&second, 20)].map(|(stack, bytes)| (stack, Role::Other, bytes));
        let readings = History::default().until(Time(0), 70, live.into_iter());
        let lines = readings[0].places.iter().map(|(stack, bytes)| (stack.own_line().unwrap().line, *bytes));
        assert_eq!(lines.collect::<Vec<_>>(), [(Some(7), 40), (Some(8), 30)]);
    }
}
