//! Chooses which allocations are sampled.
//!
//! The bytes that a thread allocates are laid end to end and cut into strata. One byte of each is picked at random, and the
//! block that has it stands for the whole stratum. So every estimate is unbiased whatever the pattern of sizes, and one
//! that takes most of the thread's bytes is almost exact.

/// All zeros is a thread that has allocated nothing.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Stride {
    /// Bytes before the next one that is picked. A hook takes a block's size off this, if that is possible, and is done.
    pub left: u64,
    /// Bytes of that stratum after it.
    rest: u64,
    width: u64,
    /// More than `left` can be. A block of this size is sampled for certain, and stands for itself alone.
    certain: u64,
    random: Random,
}

impl Stride {
    /// For a block that is larger than `left`. Returns the bytes that it stands for, which may be none.
    /// New strata get this `width`.
    pub fn take(&mut self, mut bytes: u64, width: u64, seed: impl FnOnce() -> u64) -> u64 {
        if self.width == 0 {
            *self = Stride { width, random: Random(seed()), ..Stride::default() };
            self.advance(width);
        }
        if bytes >= self.certain {
            return bytes;
        }
        let mut weight = 0;
        while bytes > self.left {
            (weight, bytes) = (weight + self.width, bytes - self.left - 1);
            self.advance(width);
        }
        self.left -= bytes;
        weight
    }

    fn advance(&mut self, width: u64) {
        let offset = self.random.below(width);
        (self.left, self.rest) = (self.rest + offset, width - offset - 1);
        (self.certain, self.width) = (self.width + width, width);
    }
}

/// SplitMix64. A crate's generator could not live in zeroed thread-local storage.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * u128::from(bound)) >> 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDTH: u64 = 1 << 18;

    fn allocate(stride: &mut Stride, bytes: u64, width: u64, seed: u64) -> u64 {
        match stride.left.checked_sub(bytes) {
            Some(left) => {
                stride.left = left;
                0
            }
            None => stride.take(bytes, width, || seed),
        }
    }

    fn assert_close(estimate: u64, truth: u64) {
        assert!(estimate.abs_diff(truth) < truth / 25, "{estimate} for {truth}");
    }

    #[test]
    fn a_pattern_as_long_as_a_stratum_is_not_missed() {
        let (mut stride, mut small, mut large) = (Stride::default(), 0, 0);
        for _ in 0..1_000_000 {
            small += allocate(&mut stride, 4096, WIDTH, 1);
            large += allocate(&mut stride, WIDTH - 4096, WIDTH, 1);
        }
        assert_close(small, 4096 * 1_000_000);
        assert_close(large, (WIDTH - 4096) * 1_000_000);
    }

    #[test]
    fn threads_that_allocate_once_are_counted_fairly() {
        let total = (0..200_000).map(|seed| allocate(&mut Stride::default(), 10_000, WIDTH, seed)).sum();
        assert_close(total, 10_000 * 200_000);
    }

    #[test]
    fn the_estimate_holds_while_the_width_changes() {
        let mut stride = Stride::default();
        let total = (0..1_000_000).map(|turn| allocate(&mut stride, 30_000, WIDTH << (turn / 999 % 7), 1)).sum();
        assert_close(total, 30_000 * 1_000_000);
    }

    #[test]
    fn a_large_block_is_exact() {
        let mut stride = Stride::default();
        assert!((0..1000).all(|extra| allocate(&mut stride, 2 * WIDTH + extra, WIDTH, 1) == 2 * WIDTH + extra));
    }
}
