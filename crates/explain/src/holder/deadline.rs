//! A limit on the time of a search.

use std::time::Instant;

/// Reads the clock only now and then.
pub struct Deadline {
    at: Instant,
    calls: u32,
    pub(super) has_passed: bool,
}

impl Deadline {
    pub(super) fn new(at: Instant) -> Deadline {
        Deadline { at, calls: 0, has_passed: false }
    }

    pub(super) fn allows(&mut self) -> bool {
        self.has_passed |= self.calls.is_multiple_of(256) && Instant::now() > self.at;
        self.calls = self.calls.wrapping_add(1);
        !self.has_passed
    }
}
