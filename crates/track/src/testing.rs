//! Stacks and events for the tests of this crate and of those that use it.

use std::sync::Arc;

use crate::frames::{Code, PythonFrame};
use crate::ledger::{Chunk, Event, Key, Ledger, Memory, Origin, PoolKind, Region};
use crate::stack::Stack;
use crate::time::Time;

/// A stack of Python frames, each a file, a function and a line.
pub fn python(frames: &[(&str, &str, u32)]) -> Arc<Stack> {
    let frame = |&(file, function, line): &(&str, &str, u32)| PythonFrame {
        code: Arc::new(Code { file: file.into(), function: function.into() }),
        line: Some(line),
    };
    Arc::new(Stack::new(frames.iter().map(frame).collect(), None, vec![], false))
}

pub fn origin(time: u64) -> Origin {
    Origin { stack: python(&[("/job/train.py", "main", 7)]), time: Time(time), thread: 1, call: 0, track: None }
}

pub fn region(memory: Memory, bytes: u64, pool: PoolKind, time: u64) -> Region {
    Region { memory, bytes, requested: bytes, context: None, pool, origin: origin(time) }
}

pub fn take_region(start: u64, bytes: u64, pool: PoolKind, time: u64) -> Event {
    Event::RegionTaken { key: Key::Address(start), region: region(Memory::Device(0), bytes, pool, time) }
}

pub fn take_chunk(pool: PoolKind, address: u64, bytes: u64) -> Event {
    Event::ChunkTaken { pool, device: 0, address, chunk: Chunk::new(bytes, origin(0), None), spot: 0 }
}

pub fn ledger_after(events: impl IntoIterator<Item = Event>) -> Ledger {
    let mut ledger = Ledger::default();
    events.into_iter().for_each(|event| ledger.apply(event));
    ledger
}
