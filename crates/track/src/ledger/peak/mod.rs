//! What each track held at a device's peak, at the cost of one comparison for each change.
//!
//! Each peak is higher than the one before, so its bytes serve as its number. A track saves what it holds the first time that
//! it changes after a new peak. One that has not changed since still holds what it held then.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use whyoom_report::Role;

use super::event::TrackId;
use crate::shape::Shape;
use crate::stack::Stack;
use crate::time::Time;

/// The first moment at which a device had the most in use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    pub bytes: u64,
    pub time: Time,
    pub backward_calls: u64,
    /// That of the chunk that reached it.
    pub track: TrackId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    pub bytes: u64,
    pub count: u64,
}

#[derive(Clone, Debug)]
pub struct PeakShare {
    pub stack: Arc<Stack>,
    /// It is made of regions outside any pool.
    pub is_unpooled: bool,
    pub role: Role,
    /// That of the track's largest request.
    pub shape: Option<Shape>,
    pub held: Held,
}

#[derive(Clone, Debug)]
pub struct PeakSnapshot {
    pub time: Time,
    pub backward_calls: u64,
    /// That of the chunk that reached the peak.
    pub stack: Arc<Stack>,
    /// One for each track that held anything, in no order. They add up to the peak.
    pub shares: Vec<PeakShare>,
}
