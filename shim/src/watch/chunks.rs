//! A chunk's way to the ledger. The less of it that is new, the shorter the way:
//!
//! 1. its track was foreseen, and it goes in the log;
//! 2. its track is found by its trace;
//! 3. its stack is captured, and its track is found by that;
//! 4. the ledger takes it at once, and tells its track.

use whyoom_track::ledger::{Brief, Chunk, Device, Facts, PoolKind, TrackId};

use super::books::{KnownTracks, Lane, key_of};
use super::state::Watch;
use crate::base::settings::SETTINGS;
use crate::python::Trace;
use crate::stacks::Here;

/// Where a chunk lies.
#[derive(Clone, Copy)]
pub struct Placed {
    pub pool: PoolKind,
    pub device: Device,
    pub address: u64,
}

/// A watermark's report must be made by the thread that crosses it, whose allocation may be the job's last.
fn may_log() -> bool {
    SETTINGS.config.watermark.is_none()
}

impl Watch {
    /// For a chunk that has the stack of the calling thread. Its facts are asked for late, so they go straight into the log.
    #[inline(always)]
    pub fn take_chunk_here(&self, placed: Placed, facts: impl FnOnce() -> Facts) {
        let (here, mut lane) = (self.stacks.here(), self.books.lane());
        match lane.remembered().predictor.foreseen(&here, placed.device) {
            Some(track) => self.append(lane, placed, track, facts()),
            None => {
                drop(lane);
                self.take_unforeseen(placed, facts());
            }
        }
    }

    #[inline(never)]
    fn take_unforeseen(&self, placed: Placed, facts: Facts) {
        let here = &self.stacks.here();
        // It may take the loader's lock, and so comes before the lane's.
        let trace = may_log().then(|| self.stacks.trace(here));
        let mut lane = self.books.lane();
        let found = trace.as_ref().and_then(|trace| lane.remembered().predictor.find(here, trace, placed.device));
        match found {
            Some(track) => self.append(lane, placed, track, facts),
            None => {
                drop(lane);
                self.take_and_learn(here, trace.as_ref(), placed, facts);
            }
        }
    }

    #[cold]
    fn take_and_learn(&self, here: &Here, trace: Option<&Trace>, placed: Placed, facts: Facts) -> Option<()> {
        let (stack, spot) = self.stacks.for_chunk();
        self.take_chunk(placed, facts.with_stack(stack.clone()), spot);
        let told = self.stacks.told(here, trace?, &stack)?;
        let mut lane = self.books.lane();
        let KnownTracks { predictor, by_stack } = lane.remembered();
        let track = *by_stack.get(&key_of(&stack, spot, placed.device))?;
        predictor.learn(here, trace?, told, placed.device, track);
        Some(())
    }

    pub fn take_chunk(&self, placed @ Placed { pool, device, address }: Placed, chunk: Chunk, spot: u64) {
        let (key, mut lane) = (key_of(&chunk.origin.stack, spot, device), self.books.lane());
        if let Some(&track) = lane.remembered().by_stack.get(&key) {
            return self.append(lane, placed, track, Facts::of(&chunk));
        }
        drop(lane);
        self.open(device);
        self.change(self.books.ledger_for_an_event(), |ledger| {
            let track = ledger.take_chunk(pool, device, address, &chunk, spot);
            if may_log() {
                self.books.lane().remembered().by_stack.insert(key, track);
            }
        });
    }

    #[inline(always)]
    fn append(&self, lane: Lane, placed: Placed, track: TrackId, facts: Facts) {
        let Placed { pool, device, address } = placed;
        if lane.append(Brief::ChunkTaken { pool, device, address, track, facts }) {
            self.apply_and_answer();
        }
    }

    #[inline(never)]
    fn apply_and_answer(&self) {
        self.change(self.books.ledger(), |_| {});
    }

    /// A code object is about to be freed, and another may come to have its address.
    pub fn forget_code(&self, address: usize) {
        if self.stacks.forget_code(address) {
            self.books.log.each_remembered(|tracks| tracks.predictor.forget_code(address));
        }
    }
}
