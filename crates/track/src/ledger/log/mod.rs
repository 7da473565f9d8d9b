//! Events that wait for the ledger. A hook only appends, and the ledger takes a batch at a time, while its code and its tables are
//! in the cache. Each thread appends to its own lane, and the lanes are merged in the order in which their events came.
//!
//! Events with none of another lane between them are a run. Only a new run takes a number, so a thread that is alone writes
//! nothing that another thread reads.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use spin::RelaxStrategy;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::brief::Brief;
use super::state::Ledger;
use crate::lanes::{self, Apart, Lanes};

const MOST_IN_A_LANE: usize = 256;

/// `T` is what a lane's threads remember, under the lock that they take to append. `R` is how they wait for that lock. It is
/// released by a plain store, where a futex's release would wait for the event to reach the cache.
pub struct Log<T, R> {
    lanes: Lanes<SpinMutex<Lane<T>, R>>,
    /// The number of the latest run. A batch takes one too, which ends every run.
    latest: Apart<AtomicU64>,
    /// A bit for each lane that has events.
    filled: AtomicU32,
    /// The bytes of chunks that a lane may hold back from the ledger. See `Ledger::slack`.
    slack: AtomicU64,
    /// It is used only under the ledger's lock.
    batch: SpinMutex<Batch, R>,
}

impl<T: Default, R> Default for Log<T, R> {
    fn default() -> Self {
        let (lanes, latest, filled, slack, batch) = Default::default();
        Log { lanes, latest, filled, slack, batch }
    }
}

#[derive(Default)]
struct Lane<T> {
    events: Vec<Brief>,
    /// The number of each, and the index of its first event.
    runs: Vec<(u64, usize)>,
    /// The number of its latest run, plus one.
    current: u64,
    bytes: u64,
    remembered: T,
}

#[derive(Default)]
struct Batch {
    /// Those of each lane.
    events: [Vec<Brief>; lanes::COUNT],
    /// The number of each, its lane, and its events there.
    runs: Vec<(u64, usize, Range<usize>)>,
}

/// A thread's lane, with its lock held.
pub struct OwnLane<'a, T, R> {
    log: &'a Log<T, R>,
    lane: SpinMutexGuard<'a, Lane<T>, R>,
    index: usize,
}

impl<T, R> OwnLane<'_, T, R> {
    #[inline(always)]
    pub fn remembered(&mut self) -> &mut T {
        &mut self.lane.remembered
    }

    /// Returns whether the log must now be applied: the lane is full, or this chunk may raise an alarm.
    #[inline(always)]
    pub fn append(mut self, event: Brief) -> bool {
        if self.log.latest.0.load(SeqCst) + 1 != self.lane.current {
            self.begin_run();
        }
        let lane = &mut *self.lane;
        lane.events.push(event);
        if let Brief::ChunkTaken { facts, .. } = event {
            lane.bytes = lane.bytes.saturating_add(facts.bytes);
            if lane.bytes >= self.log.slack.load(Relaxed) {
                return true;
            }
        }
        lane.events.len() >= MOST_IN_A_LANE
    }

    #[cold]
    fn begin_run(&mut self) {
        let lane = &mut *self.lane;
        if lane.events.is_empty() {
            self.log.filled.fetch_or(1 << self.index, SeqCst);
        }
        let number = self.log.latest.0.fetch_add(1, SeqCst) + 1;
        lane.runs.push((number, lane.events.len()));
        lane.current = number + 1;
    }
}

impl<T, R: RelaxStrategy> Log<T, R> {
    #[inline(always)]
    pub fn lane(&self, thread: u32) -> OwnLane<'_, T, R> {
        OwnLane { log: self, lane: self.lanes.of(thread).lock(), index: lanes::index(thread) }
    }

    pub fn each_remembered(&self, mut change: impl FnMut(&mut T)) {
        self.lanes.iter().for_each(|lane| change(&mut lane.lock().remembered));
    }

    /// Applies every event that was appended before this call. One that comes meanwhile waits, since it may follow another
    /// in a lane that has been passed already.
    #[inline]
    pub fn apply_to(&self, ledger: &mut Ledger) {
        if self.filled.load(SeqCst) != 0 {
            self.apply_batch(ledger);
        }
    }

    #[inline(never)]
    fn apply_batch(&self, ledger: &mut Ledger) {
        let (last, filled) = (self.latest.0.fetch_add(1, SeqCst), self.filled.load(SeqCst));
        let Batch { events, runs } = &mut *self.batch.lock();
        for (index, lane) in self.lanes.iter().enumerate().filter(|(index, _)| filled >> index & 1 == 1) {
            let lane = &mut *lane.lock();
            lane.hand_over(last, &mut events[index], |number, run| runs.push((number, index, run)));
            if lane.events.is_empty() {
                self.filled.fetch_and(!(1 << index), SeqCst);
            }
        }
        runs.sort_by_key(|&(number, ..)| number);
        runs.drain(..).for_each(|(_, lane, run)| ledger.apply_briefs(&events[lane][run]));
        self.note_slack(ledger);
    }

    /// For a ledger that has changed in some other way.
    pub fn note_slack(&self, ledger: &Ledger) {
        self.slack.store(ledger.slack(), Relaxed);
    }
}

impl<T> Lane<T> {
    /// Gives up the runs up to the number `last`, whose events take the place of those in `events`.
    fn hand_over(&mut self, last: u64, events: &mut Vec<Brief>, mut take_run: impl FnMut(u64, Range<usize>)) {
        std::mem::swap(&mut self.events, events);
        let start = |index: usize| self.runs.get(index).map_or(events.len(), |&(_, start)| start);
        let count = self.runs.partition_point(|&(number, _)| number <= last);
        (0..count).for_each(|index| take_run(self.runs[index].0, start(index)..start(index + 1)));
        let end = start(count);
        self.events.clear();
        self.events.extend_from_slice(&events[end..]);
        self.runs.drain(..count);
        self.runs.iter_mut().for_each(|(_, start)| *start -= end);
        self.bytes = if self.events.is_empty() { 0 } else { self.bytes };
    }
}

#[cfg(test)]
mod tests;
