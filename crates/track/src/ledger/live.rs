//! A chunk on a device, as the ledger keeps it. Its track has its stack, so it is plain numbers.

use std::sync::Arc;

use super::event::{Chunk, Origin, TrackId};
use crate::shape::Shape;
use crate::stack::Stack;
use crate::time::Time;

/// What a hook knows of a chunk, apart from its stack. The fields are those of `Chunk` and `Origin`.
#[derive(Clone, Copy)]
pub struct Facts {
    pub bytes: u64,
    pub shape: Option<Shape>,
    pub padding: Option<u32>,
    pub time: Time,
    pub thread: u32,
    pub call: u32,
}

impl Facts {
    pub fn new(bytes: u64, &Origin { time, thread, call, .. }: &Origin) -> Facts {
        Facts { bytes, shape: None, padding: None, time, thread, call }
    }

    pub fn of(chunk: &Chunk) -> Facts {
        Facts { shape: chunk.shape, padding: chunk.padding, ..Facts::new(chunk.bytes, &chunk.origin) }
    }

    pub fn with_stack(self, stack: Arc<Stack>) -> Chunk {
        let Facts { bytes, shape, padding, time, thread, call } = self;
        Chunk { padding, ..Chunk::new(bytes, Origin { stack, time, thread, call, track: None }, shape) }
    }
}

#[derive(Clone, Copy)]
pub struct LiveChunk {
    pub facts: Facts,
    pub track: TrackId,
    /// `None` unless it is a weight. Then it is `Chunk::last_pass`.
    pub weights_pass: Option<u32>,
}

impl LiveChunk {
    pub fn with_stack(&self, stack: Arc<Stack>) -> Chunk {
        let mut chunk = self.facts.with_stack(stack);
        chunk.origin.track = Some(self.track);
        Chunk { is_weight: self.weights_pass.is_some(), last_pass: self.weights_pass.unwrap_or(0), ..chunk }
    }
}
