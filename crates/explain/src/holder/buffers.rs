//! A `deque` with a `maxlen` looks just like a leak until it is full. So before a warning of growth, Python is asked for them.
//!
//! One that could account for the growth, and whose bound fits, puts the warning off until the memory has passed that bound.
//! A leak beside it is then still told of while there is room.

use serde::{Deserialize, Serialize};

/// A bounded `deque`, as it was when Python was asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub length: u64,
    pub bound: u64,
    /// How many objects its oldest item is made of.
    pub objects: u64,
    pub has_arrays: bool,
    /// Where the data of that item's tensors start.
    pub tensors: Vec<u64>,
}

impl Buffer {
    /// Whether the buffer could account for this much host RAM, at 64 bytes for a small object.
    pub fn may_hold_on_the_host(&self, bytes: u64) -> bool {
        self.has_arrays || self.length * self.objects * 64 >= bytes / 4
    }
}

/// How much growth is accounted for.
#[derive(Default)]
pub struct Allowance {
    bytes: u64,
    /// Lengths and bounds. One that has not changed since accounts for nothing more.
    seen: Vec<(u64, u64)>,
}

impl Allowance {
    pub fn covers(&self, risen: u64) -> bool {
        risen <= self.bytes
    }

    /// `room` is what is left beyond `risen`. Returns whether that is covered now.
    pub fn extend<'a>(&mut self, buffers: impl Iterator<Item = &'a Buffer>, risen: u64, room: u64) -> bool {
        let buffers: Vec<(u64, u64)> = buffers.map(|buffer| (buffer.length, buffer.bound)).collect();
        for &(length, bound) in buffers.iter().filter(|buffer| buffer.0 > 0 && !self.seen.contains(buffer)) {
            let when_full = (u128::from(risen) * u128::from(bound) / u128::from(length)).try_into().unwrap_or(u64::MAX);
            if when_full.saturating_sub(risen) <= room / 10 * 9 {
                // The figures of the host are estimates.
                self.bytes = self.bytes.max(when_full + when_full / if length < bound { 5 } else { 20 });
            }
        }
        self.seen = buffers;
        self.covers(risen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_accounts_for_growth_up_to_its_bound_if_that_fits_and_only_once() {
        let buffers = [Buffer { length: 100, bound: 400, ..Buffer::default() }];
        assert!(!Allowance::default().extend(buffers.iter(), 1000, 2000));
        let mut allowance = Allowance::default();
        assert!(allowance.extend(buffers.iter(), 1000, 100_000) && allowance.covers(4000) && !allowance.covers(5000));
        assert!(!allowance.extend(buffers.iter(), 5000, 100_000));
    }
}
