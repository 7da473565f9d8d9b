use std::sync::{Arc, Mutex};

use proptest::prelude::*;

use crate::ledger::brief::Brief;
use crate::ledger::device::{Alarm, Thresholds};
use crate::ledger::event::{Chunk, Event, Memory, Origin, PoolKind, TrackId};
use crate::ledger::live::Facts;
use crate::ledger::state::Ledger;
use crate::stack::Stack;
use crate::testing::{origin, python};

type Log = super::Log<(), Yield>;

struct Yield;

impl spin::RelaxStrategy for Yield {
    fn relax() {
        std::thread::yield_now();
    }
}

const POOL: PoolKind = PoolKind::PyTorch;

fn take(track: TrackId, address: u64, bytes: u64) -> Brief {
    Brief::ChunkTaken { pool: POOL, device: 0, address, track, facts: Facts::new(bytes, &origin(0)) }
}

fn give_back(address: u64) -> Brief {
    Brief::ChunkReturned { pool: POOL, device: 0, address }
}

/// With one track, which has had one chunk of one byte.
fn ledger() -> (Ledger, TrackId) {
    let mut ledger = Ledger::default();
    let track = ledger.take_chunk(POOL, 0, 0, &Chunk::new(1, origin(0), None), 0);
    ledger.apply_briefs(&[give_back(0)]);
    (ledger, track)
}

#[test]
fn events_are_applied_in_the_order_in_which_they_came_whatever_their_lanes() {
    let (log, (mut ledger, track)) = (Log::default(), ledger());
    for (thread, event) in
        [(9, take(track, 512, 10)), (5, give_back(512)), (1, take(track, 512, 3)), (9, take(track, 0, 4))]
    {
        log.lane(thread).append(event);
    }
    log.apply_to(&mut ledger);
    log.apply_to(&mut ledger);
    let stats = ledger.snapshot().devices[&0].pools[&POOL].stats;
    assert_eq!((stats.in_use, stats.max_in_use, stats.allocations), (7, 10, 4));
}

#[test]
fn none_is_lost_or_misplaced_while_threads_hand_a_chunk_to_each_other() {
    const THREADS: u32 = 20;
    const TURNS: u64 = 2000;
    let (log, (ledger, track), made) = (Log::default(), ledger(), Mutex::new(0u64));
    let ledger = Mutex::new(ledger);
    // Each chunk has an address of its own, so a return that came early would leave one live, and a late one raise the peak.
    let work = |thread| {
        for turn in 0..TURNS {
            let mut made = made.lock().unwrap();
            let address = *made / 2 * 512;
            let is_due =
                log.lane(thread).append(if *made % 2 == 1 { give_back(address) } else { take(track, address, 7) });
            *made += 1;
            drop(made);
            if is_due || turn % 7 == 0 {
                log.apply_to(&mut ledger.lock().unwrap());
            }
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread))));
    let ledger = &mut ledger.lock().unwrap();
    log.apply_to(ledger);
    let stats = ledger.snapshot().devices[&0].pools[&POOL].stats;
    assert_eq!((stats.in_use, stats.max_in_use, stats.allocations), (0, 7, 1 + u64::from(THREADS) * TURNS / 2));
}

#[test]
fn a_lane_asks_for_a_batch_before_it_has_grown_long() {
    let (log, (mut ledger, _)) = (Log::default(), ledger());
    for _ in 0..2 {
        assert_eq!((1..).find(|_| log.lane(1).append(give_back(0))), Some(super::MOST_IN_A_LANE));
        log.apply_to(&mut ledger);
    }
}

/// A loop in which some lines keep what they make, and the others give it back.
#[derive(Clone, Debug)]
struct Job {
    /// The bytes of each, and whether it keeps them.
    lines: Vec<(u64, bool)>,
    has_backward: bool,
    thresholds: Thresholds,
}

impl Job {
    /// Each alarm, with the allocations so far and the bytes in use when it was heard. And how many batches there were.
    fn alarms(&self, has_log: bool) -> (Vec<(u64, u64, Alarm)>, u64) {
        let (log, mut ledger, mut alarms, mut batches) = (Log::default(), Ledger::default(), Vec::new(), 0);
        ledger.open(0, self.thresholds, None);
        let stacks: Vec<Arc<Stack>> = (0..8).map(|line| python(&[("/job/train.py", "main", line)])).collect();
        let mut tracks = [None; 8];
        for (count, (line, &(bytes, keeps))) in (1..300).zip(self.lines.iter().enumerate().cycle()) {
            if line == 0 && self.has_backward {
                log.apply_to(&mut ledger);
                ledger.apply(Event::Backward);
            }
            let is_applied = match tracks[line].filter(|_| has_log) {
                Some(track) => log.lane(1).append(take(track, count, bytes)),
                None => {
                    let chunk = Chunk::new(bytes, Origin { stack: stacks[line].clone(), ..origin(0) }, None);
                    log.apply_to(&mut ledger);
                    tracks[line] = Some(ledger.take_chunk(POOL, 0, count, &chunk, 0));
                    true
                }
            };
            if is_applied {
                log.apply_to(&mut ledger);
                while let Some((_, alarm)) = ledger.next_alarm() {
                    if let Alarm::Piles(due) = alarm {
                        ledger.looked(0, (alarms.len() % 2 == 1).then_some(due.bytes));
                    }
                    alarms.push((count, ledger.in_use(Memory::Device(0), POOL), alarm));
                }
                log.note_slack(&ledger);
                batches += 1;
            }
            if !keeps && log.lane(1).append(give_back(count)) {
                log.apply_to(&mut ledger);
            }
        }
        (alarms, batches)
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]
    #[test]
    fn an_alarm_is_heard_at_the_allocation_that_raises_it(
        lines in prop::collection::vec((1..2000u64, any::<bool>()), 1..5),
        has_backward: bool,
        is_growth_chosen: bool,
        growth in 1..100_000u64,
        watermark in prop::option::of(1..200_000u64),
    ) {
        let thresholds = Thresholds { growth: Some(growth), is_growth_chosen, watermark, total: Some(400_000) };
        let job = Job { lines, has_backward, thresholds };
        prop_assert_eq!(job.alarms(true).0, job.alarms(false).0);
    }
}

#[test]
fn a_job_that_is_far_from_any_alarm_has_few_batches() {
    let thresholds = Thresholds { growth: Some(100_000), total: Some(1_000_000), ..Thresholds::default() };
    let (alarms, batches) = Job { lines: vec![(100, false), (10, true)], has_backward: false, thresholds }.alarms(true);
    assert!(alarms.is_empty() && batches <= 5, "{batches}");
}
