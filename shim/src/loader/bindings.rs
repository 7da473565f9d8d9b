//! Which real function each call site of a hook goes on to.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The slot that each call site is bound to, with no lock: an entry is `return address * SLOTS + slot`.
#[repr(C)]
pub struct Bindings {
    all: [AtomicUsize; 64],
    /// Copies of the first to be made, which are most often all. They share a cache line with the first slots.
    pub(super) earliest: [AtomicUsize; 4],
}

impl Bindings {
    pub const fn new() -> Self {
        Bindings { all: [const { AtomicUsize::new(0) }; 64], earliest: [const { AtomicUsize::new(0) }; 4] }
    }

    pub(super) fn places(&self, caller: usize) -> impl Iterator<Item = &AtomicUsize> {
        let first = caller.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58;
        (first..first + 8).map(|index| &self.all[index % 64])
    }

    pub(super) fn set(&self, caller: usize, slot: usize) {
        let is_vacant = |place: &&AtomicUsize| place.load(Acquire) == 0;
        let place = self.places(caller).find(is_vacant).or(self.places(caller).next());
        for place in place.into_iter().chain(self.earliest.iter().find(is_vacant)) {
            place.store(caller * SLOTS + slot, Release);
        }
    }

    pub fn clear(&self) {
        let places = self.all.iter().chain(&self.earliest);
        places.filter(|place| place.load(Acquire) != 0).for_each(|place| place.store(0, Release));
    }
}

#[inline(always)]
pub fn slot_among<'a>(places: impl Iterator<Item = &'a AtomicUsize>, caller: usize) -> Option<usize> {
    places.map(|place| place.load(Acquire)).find(|entry| entry / SLOTS == caller).map(|entry| entry % SLOTS)
}

pub const SLOTS: usize = 8;
