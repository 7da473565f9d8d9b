//! Pages that are set aside for the time when the kernel gives no more.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::pages::Pages;

const LEAST_BYTES: usize = 5 << 20;
/// The largest step of ordinary work is that a table and its index double.
const TIMES_THE_LARGEST_BLOCK: usize = 4;
/// What is left of the reserve for the threads that are still inside a hook when the watching ends.
const LAST_BYTES: usize = 1 << 20;
const MOST_SPARES: usize = 8;

static IS_FULL: AtomicBool = AtomicBool::new(false);

pub fn is_full() -> bool {
    IS_FULL.load(Relaxed)
}

pub struct Reserve {
    standing: Pages,
    /// One for each piece of large work that is under way.
    spares: [Option<Pages>; MOST_SPARES],
    /// How many large blocks are live, by the power of two that their size rounds up to.
    large_blocks: [u32; usize::BITS as usize],
    /// The watching must end.
    pub is_spent: bool,
}

impl Reserve {
    pub const fn new() -> Reserve {
        let (spares, large_blocks) = ([const { None }; MOST_SPARES], [0; usize::BITS as usize]);
        Reserve { standing: Pages::NONE, spares, large_blocks, is_spent: false }
    }

    fn wanted(&self) -> usize {
        let largest = self.large_blocks.iter().rposition(|&count| count > 0).map_or(0, |power| 1 << power);
        LEAST_BYTES.max(TIMES_THE_LARGEST_BLOCK * largest)
    }

    /// Returns whether there is enough to begin new work.
    pub fn refill(&mut self) -> bool {
        let wanted = self.wanted();
        IS_FULL.store(self.standing.bytes == wanted || self.standing.resize(wanted), Relaxed);
        self.is_spent |= wanted > LEAST_BYTES && self.standing.bytes < wanted / 4 * 3;
        self.standing.bytes >= wanted / 4 * 3
    }

    /// For a large block that has been made or freed. Those of secured work come and go with that work.
    pub fn count(&mut self, bytes: usize, change: i32) {
        let (before, count) = (self.wanted(), &mut self.large_blocks[bytes.next_power_of_two().ilog2() as usize]);
        *count = count.saturating_add_signed(change);
        if self.wanted() != before && self.spares.iter().all(Option::is_none) {
            self.refill();
        }
    }

    /// Pages for a caller that can do without them.
    pub fn lend(&mut self, bytes: usize) -> Option<Pages> {
        IS_FULL.store(false, Relaxed);
        (self.standing.bytes >= bytes.saturating_add(LAST_BYTES)).then(|| self.standing.split_off(bytes))?
    }

    /// Pages for an allocation that the kernel has refused.
    pub fn take(&mut self, bytes: usize) -> Option<Pages> {
        let from_a_spare = self.spares.iter_mut().flatten().find_map(|spare| spare.split_off(bytes));
        from_a_spare.or_else(|| self.lend(bytes)).or_else(|| {
            // A larger request is for a file's content, and its caller can do without.
            (bytes <= LAST_BYTES / 2).then(|| self.is_spent = true)?;
            self.standing.split_off(bytes)
        })
    }

    pub fn add_spare(&mut self, pages: Pages) -> Option<usize> {
        let slot = self.spares.iter().position(Option::is_none);
        match slot {
            Some(slot) => self.spares[slot] = Some(pages),
            None => pages.unmap(),
        }
        slot
    }

    pub fn remove_spare(&mut self, slot: usize) {
        self.spares[slot].take().into_iter().for_each(Pages::unmap);
        if self.spares.iter().all(Option::is_none) {
            self.refill();
        }
    }
}
