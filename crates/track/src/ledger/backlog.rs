//! Events that wait for the ledger. Threads that took turns at its lock would hand all its cache lines to and fro, so they
//! leave their events here, and whoever has the lock next applies them all, in the order in which they came.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use super::event::Event;
use super::state::Ledger;
use crate::lanes::{Apart, Lanes};

const MOST_IN_A_LANE: usize = 256;

#[derive(Default)]
pub struct Backlog {
    lanes: Lanes<Mutex<Vec<(u64, Event)>>>,
    /// An event gets its number under its lane's lock, so whoever takes that lock later finds it there.
    numbered: Apart<AtomicU64>,
    /// These two are used only under the ledger's lock.
    applied: AtomicU64,
    in_order: Mutex<Vec<Option<Event>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread has panicked, and has said so")
}

impl Backlog {
    /// False if the lane is now full, and the caller must have the backlog applied.
    pub fn add(&self, thread: u32, event: Event) -> bool {
        let mut lane = lock(self.lanes.of(thread));
        lane.push((self.numbered.0.fetch_add(1, Relaxed), event));
        lane.len() < MOST_IN_A_LANE
    }

    /// For the holder of the ledger's lock.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.numbered.0.load(Relaxed) == self.applied.load(Relaxed)
    }

    /// Returns whether any event was from another lane than this thread's.
    pub fn apply_to(&self, ledger: &mut Ledger, thread: u32) -> bool {
        let (first, end) = (self.applied.load(Relaxed), self.numbered.0.load(Relaxed));
        let (mut in_order, mut has_others) = (lock(&self.in_order), false);
        in_order.resize_with((end - first) as usize, || None);
        for lane in self.lanes.iter() {
            let mut events = lock(lane);
            let count = events.partition_point(|&(number, _)| number < end);
            has_others |= count > 0 && !std::ptr::eq(lane, self.lanes.of(thread));
            events.drain(..count).for_each(|(number, event)| in_order[(number - first) as usize] = Some(event));
        }
        in_order.drain(..).flatten().for_each(|event| ledger.apply(event));
        self.applied.store(end, Relaxed);
        has_others
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::event::{Memory, PoolKind};
    use crate::testing::take_chunk;

    const POOL: PoolKind = PoolKind::PyTorch;

    fn give_back(address: u64) -> Event {
        Event::ChunkReturned { pool: POOL, device: 0, address }
    }

    #[test]
    fn events_are_applied_in_the_order_in_which_they_came_whatever_their_lanes() {
        let (backlog, mut ledger) = (Backlog::default(), Ledger::default());
        for (thread, event) in [(9, take_chunk(POOL, 512, 10)), (5, give_back(512)), (1, take_chunk(POOL, 512, 3))] {
            assert!(backlog.add(thread, event));
        }
        assert!(!backlog.is_empty() && backlog.apply_to(&mut ledger, 1) && backlog.is_empty());
        let stats = ledger.snapshot().devices[&0].pools[&POOL].stats;
        assert_eq!((stats.in_use, stats.max_in_use, stats.allocations), (3, 10, 2));
    }

    #[test]
    fn none_is_lost_or_misplaced_while_threads_hand_a_chunk_to_each_other() {
        const THREADS: u32 = 20;
        const TURNS: u64 = 2000;
        let (backlog, ledger, is_taken) = (Backlog::default(), Mutex::new(Ledger::default()), Mutex::new(false));
        let work = |thread| {
            for turn in 0..TURNS {
                let mut is_taken = lock(&is_taken);
                let has_room = backlog.add(thread, if *is_taken { give_back(512) } else { take_chunk(POOL, 512, 7) });
                *is_taken = !*is_taken;
                drop(is_taken);
                if !has_room || turn % 97 == 0 {
                    backlog.apply_to(&mut lock(&ledger), thread);
                }
            }
        };
        std::thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread))));
        let ledger = &mut lock(&ledger);
        backlog.apply_to(ledger, 0);
        let allocations = ledger.snapshot().devices[&0].pools[&POOL].stats.allocations;
        assert_eq!((ledger.in_use(Memory::Device(0), POOL), allocations), (0, u64::from(THREADS) * TURNS / 2));
    }
}
