//! What a report on a device is made for.

use serde::{Deserialize, Serialize};
use whyoom_report::Growth;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{self, Memory, Origin, PoolKind};
use whyoom_track::shape::Shape;
use whyoom_track::stack::Stack;

/// A request that failed for want of memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// `None` for a device that could not be told.
    pub memory: Option<Memory>,
    pub bytes: Option<u64>,
    pub pool: PoolKind,
    pub call: Option<&'static str>,
    pub message: Option<String>,
    pub origin: Origin,
    pub shape: Option<Shape>,
    /// The pool gave up with no failed call to the driver.
    pub is_unasked: bool,
    /// What the driver refused, where that had to come in one piece. A pool asks for more than its caller wants.
    pub refused_bytes: Option<u64>,
    /// The pool's chunks are not known, so no cause can be told.
    pub is_opaque: bool,
}

impl Failure {
    pub fn new(memory: Option<Memory>, bytes: Option<u64>, pool: PoolKind, origin: Origin) -> Failure {
        Failure {
            memory,
            bytes,
            pool,
            call: None,
            message: None,
            origin,
            shape: None,
            is_unasked: false,
            refused_bytes: None,
            is_opaque: false,
        }
    }

    pub fn framework(&self) -> Option<Framework> {
        self.pool.framework().or_else(|| self.origin.stack.framework())
    }

    /// Whether a later call is another try at this one: through the same stack with any size, or, if it is the thread's
    /// very next, with the same size through a stack that differs in one frame.
    pub fn is_retried_by(&self, stack: &Stack, bytes: Option<u64>, is_next: bool) -> bool {
        *self.origin.stack == *stack || (is_next && self.bytes == bytes && self.origin.stack.is_nearly(stack))
    }

    pub fn is_at_the_line_of(&self, other: &Failure) -> bool {
        let (own, other) = (&self.origin.stack, &other.origin.stack);
        own.own_line().map_or_else(|| own == other, |line| Some(line) == other.own_line())
    }

    /// Whether the two fold into one report.
    pub fn is_same(&self, other: &Failure) -> bool {
        (self.bytes, self.memory) == (other.bytes, other.memory) && self.origin.stack == other.origin.stack
    }
}

#[derive(Debug)]
pub enum Occasion {
    Oom(Failure),
    Growth(ledger::Device, Growth),
    Watermark(ledger::Device, u64),
    Signal,
    Exit,
}

impl Occasion {
    pub(super) fn failure(&self) -> Option<&Failure> {
        if let Occasion::Oom(failure) = self { Some(failure) } else { None }
    }
}
