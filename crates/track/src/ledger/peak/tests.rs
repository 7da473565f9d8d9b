//! Holds the shares of the peak against a naive model, which copies everything that is live at each new peak.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use crate::chunk_map::Span;
use crate::ledger::device::Thresholds;
use crate::ledger::event::{Chunk, Event, Handle, Key, Memory, Origin, PoolKind, Region};
use crate::ledger::state::Ledger;
use crate::stack::Stack;
use crate::testing::{origin, python, region};
use crate::time::Time;

const POOL: PoolKind = PoolKind::PyTorch;
/// Chunks are made on the lines below this one, and regions on the next as many.
const LINES: u32 = 4;

#[derive(Clone, Copy)]
struct Piece {
    line: u32,
    bytes: u64,
    time: u64,
}

/// One region's worth of addresses.
#[derive(Default)]
enum Slot {
    #[default]
    Empty,
    Unpooled(Piece),
    /// The pool has taken it, and has put no chunk in it.
    Unclaimed(Piece),
    Pooled {
        span: Span,
        chunks: BTreeMap<u64, Piece>,
        is_asleep: bool,
    },
}

#[derive(Debug, Default, PartialEq)]
struct Peak {
    bytes: u64,
    line: u32,
    time: u64,
    backward_calls: u64,
    /// The bytes and the count, by line and by whether they are outside pools.
    shares: BTreeMap<(u32, bool), (u64, u64)>,
}

struct Model {
    ledger: Ledger,
    stacks: Vec<Arc<Stack>>,
    slots: [Slot; 4],
    backward_calls: u64,
    peak: Peak,
}

impl Model {
    fn new() -> Model {
        let mut ledger = Ledger::default();
        ledger.open(0, Thresholds::default(), None);
        let stacks = (0..2 * LINES).map(|line| python(&[("/job/train.py", "main", line)])).collect();
        Model { ledger, stacks, slots: Default::default(), backward_calls: 0, peak: Peak::default() }
    }

    fn origin(&self, piece: Piece, thread: u32) -> Origin {
        Origin { stack: self.stacks[piece.line as usize].clone(), thread, ..origin(piece.time) }
    }

    fn region(&self, piece: Piece, pool: PoolKind) -> Region {
        // A thread of its own, so that only the pool's next region passes over an unclaimed one.
        let origin = self.origin(piece, u32::from(pool == POOL));
        Region { origin, ..region(Memory::Device(0), piece.bytes, pool, piece.time) }
    }

    /// `latest` has just come to count.
    fn look(&mut self, latest: Piece) {
        let pieces = self.slots.iter().flat_map(|slot| match slot {
            Slot::Unpooled(piece) => vec![*piece],
            Slot::Pooled { chunks, is_asleep: false, .. } => chunks.values().copied().collect(),
            _ => vec![],
        });
        let mut shares = BTreeMap::new();
        pieces.for_each(|piece| add(&mut shares, (piece.line, piece.line >= LINES), piece.bytes, 1));
        let bytes = shares.values().map(|share| share.0).sum();
        if bytes > self.peak.bytes {
            self.peak =
                Peak { bytes, line: latest.line, time: latest.time, backward_calls: self.backward_calls, shares };
        }
    }

    /// Does nothing where the driver or the pool would not allow it.
    fn operate(&mut self, (operation, slot, offset, line, bytes): (u8, usize, u64, u32, u64), time: u64) {
        let start = (slot as u64) << 20;
        let (key, address, began) = (Key::Address(start), start + offset, Time(time));
        let (chunk, whole) = (Piece { line, bytes, time }, Piece { line: LINES + line, bytes: 10 + bytes, time });
        match (operation, &mut self.slots[slot]) {
            (0, Slot::Empty) => {
                self.ledger.apply(Event::RegionTaken { key, region: self.region(whole, PoolKind::Unpooled) });
                self.slots[slot] = Slot::Unpooled(whole);
                self.look(whole);
            }
            (1, Slot::Empty) => {
                self.ledger.apply(Event::RegionTaken { key, region: self.region(whole, POOL) });
                for other in 0..self.slots.len() {
                    if let Slot::Unclaimed(passed_over) = self.slots[other] {
                        self.slots[other] = Slot::Unpooled(passed_over);
                        self.look(passed_over);
                    }
                }
                self.slots[slot] = Slot::Unclaimed(whole);
            }
            // The pool takes over another library's region. To wake one of its own thread's would pass over an unclaimed one.
            (2..=5, &mut Slot::Unpooled(piece)) if self.ledger.regions[&key].origin.thread == 0 => {
                let span = Span { start, bytes: piece.bytes };
                self.slots[slot] = Slot::Pooled { span, chunks: BTreeMap::new(), is_asleep: false };
                self.operate((operation, slot, offset, line, bytes), time);
            }
            (2..=5, Slot::Pooled { chunks, is_asleep: false, .. }) => {
                chunks.insert(address, chunk);
                let made = Chunk::new(bytes, self.origin(chunk, 0), None);
                self.ledger.take_chunk(POOL, 0, address, &made, bytes % 2);
                self.look(chunk);
            }
            (6..=8, Slot::Pooled { chunks, .. }) => {
                chunks.remove(&address);
                self.ledger.apply(Event::ChunkReturned { pool: POOL, device: 0, address });
            }
            (9, Slot::Unpooled(_) | Slot::Unclaimed(_)) => {
                self.ledger.apply(Event::Freed { key, began });
                self.slots[slot] = Slot::Empty;
            }
            (10, Slot::Pooled { span, is_asleep: is_asleep @ false, .. }) => {
                *is_asleep = true;
                self.ledger.apply(Event::Unmapped { span: *span, began });
            }
            (11, Slot::Pooled { is_asleep: true, .. }) => self.wake(slot, whole),
            (12, _) => {
                self.backward_calls += 1;
                self.ledger.apply(Event::Backward);
            }
            (13, _) => self.ledger.books(0).tracks.prune(),
            _ => {}
        }
    }

    /// The new memory is outside any pool until it is mapped. Then the chunks come back, by address.
    fn wake(&mut self, slot: usize, memory: Piece) {
        let Slot::Pooled { span, chunks, .. } = std::mem::replace(&mut self.slots[slot], Slot::Unpooled(memory)) else {
            unreachable!("only a pool's region sleeps")
        };
        let handle = Handle(memory.time);
        self.ledger.apply(Event::HandleCreated { handle, region: self.region(memory, PoolKind::Unpooled) });
        self.look(memory);
        self.ledger.apply(Event::Mapped { span, handle, time: Time(memory.time) });
        self.slots[slot] = Slot::Pooled { span, chunks: BTreeMap::new(), is_asleep: false };
        for (address, chunk) in chunks {
            if let Slot::Pooled { chunks, .. } = &mut self.slots[slot] {
                chunks.insert(address, chunk);
            }
            self.look(Piece { time: memory.time, ..chunk });
        }
    }
}

fn add(shares: &mut BTreeMap<(u32, bool), (u64, u64)>, key: (u32, bool), bytes: u64, count: u64) {
    let share = shares.entry(key).or_default();
    *share = (share.0 + bytes, share.1 + count);
}

fn peak_of(ledger: &Ledger) -> Peak {
    let device = ledger.snapshot().devices.remove(&0).unwrap();
    let Some(peak) = device.at_peak else { return Peak { bytes: device.peak, ..Peak::default() } };
    let (line, mut shares) = (|stack: &Stack| stack.python[0].line.unwrap(), BTreeMap::new());
    for share in &peak.shares {
        add(&mut shares, (line(&share.stack), share.is_unpooled), share.held.bytes, share.held.count);
    }
    Peak { bytes: device.peak, line: line(&peak.stack), time: peak.time.0, backward_calls: peak.backward_calls, shares }
}

proptest! {
    #[test]
    fn the_peak_equals_a_copy_that_was_made_then(
        operations in prop::collection::vec((0..14u8, 0..4usize, 0..3u64, 0..LINES, 1..99u64), 0..200)
    ) {
        let mut model = Model::new();
        for (time, operation) in (1..).zip(operations) {
            model.operate(operation, time);
            prop_assert_eq!(&peak_of(&model.ledger), &model.peak);
        }
    }
}

#[test]
fn a_spot_that_is_long_gone_keeps_its_share_while_other_tracks_are_pruned() {
    let mut model = Model::new();
    let mut take_and_return = |line, bytes, spot| {
        let chunk = Chunk::new(bytes, model.origin(Piece { line, bytes, time: 0 }, 0), None);
        model.ledger.take_chunk(POOL, 0, 0, &chunk, spot);
        model.ledger.apply(Event::ChunkReturned { pool: POOL, device: 0, address: 0 });
    };
    take_and_return(1, 500, 0);
    (0..50_000).for_each(|spot| take_and_return(2, 8, spot));
    assert!(model.ledger.track_count() < 20_000);
    assert_eq!(peak_of(&model.ledger).shares, [((1, false), (500, 1))].into());
}
