//! The ledger behind its lock, and the log of the events that it has yet to take.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use whyoom_track::ledger::{Device, Ledger, Log, OwnLane, TrackId};
use whyoom_track::stack::Stack;

use crate::base::locks::{Napping, lock};
use crate::base::threads::thread_id;
use crate::stacks::Predictor;

#[derive(Default)]
pub struct Books {
    ledger: Mutex<Ledger>,
    pub(super) log: Log<KnownTracks, Napping>,
    /// A bit for each of the first devices that is open.
    pub(super) open: AtomicU64,
}

/// The tracks that a lane's threads have had from the ledger, and so can name in the log. Only a track that is in `by_stack` is
/// put in the predictor, and only under the ledger's lock is one put in `by_stack`.
#[derive(Default)]
pub struct KnownTracks {
    pub predictor: Predictor,
    pub by_stack: FxHashMap<TrackKey, TrackId>,
}

pub type Lane<'a> = OwnLane<'a, KnownTracks, Napping>;

/// The address of a stack, which its track keeps alive, and the spot.
pub type TrackKey = (usize, u64, Device);

pub fn key_of(stack: &Arc<Stack>, spot: u64, device: Device) -> TrackKey {
    (Arc::as_ptr(stack) as usize, spot, device)
}

impl Books {
    /// The ledger, with every event so far applied.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = lock(&self.ledger);
        self.log.apply_to(&mut ledger);
        ledger
    }

    /// For an `Event`, at which the ledger may give the ids of idle tracks to others.
    pub(super) fn ledger_for_an_event(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger();
        if ledger.is_pruning_due() {
            self.log.each_remembered(|tracks| *tracks = KnownTracks::default());
            self.log.apply_to(&mut ledger);
        }
        ledger
    }

    #[inline(always)]
    pub(super) fn lane(&self) -> Lane<'_> {
        self.log.lane(thread_id())
    }

    #[inline(always)]
    pub(super) fn is_open(&self, device: Device) -> bool {
        self.open.load(Relaxed) & bit(device) != 0
    }
}

#[inline(always)]
pub fn bit(device: Device) -> u64 {
    1u64.checked_shl(device).unwrap_or(0)
}
