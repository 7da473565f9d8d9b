//! The definition of growth, for the OOM report, the early warning, `whyoom check` and host RAM.

/// A variable that outlives its step gives one rise, and a prefetched batch two.
pub const FEWEST_RISES: u64 = 3;

/// What a floor's times are counted in.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// On a device, so that nothing depends on how fast the job runs.
    Allocations,
    /// On the host, where most allocations are not seen.
    Seconds,
}

/// How a floor has risen.
#[derive(Clone, Copy, Debug)]
pub struct Floor {
    pub rises: u64,
    pub unit: Unit,
    /// The time over which its rate was taken.
    pub span: f64,
    /// The longest time between two rises.
    pub longest_gap: f64,
    /// The time since the latest rise.
    pub quiet: f64,
}

impl Floor {
    pub fn is_growth(&self) -> bool {
        self.has_risen() && self.is_rising()
    }

    pub fn has_risen(&self) -> bool {
        self.rises >= FEWEST_RISES
    }

    /// Whether the next rise is not overdue.
    pub fn is_rising(&self) -> bool {
        /// For a loop that is so short that one more tensor would double its length.
        const FEW_ALLOCATIONS: f64 = 8.0;
        /// A job that is short of memory stalls for seconds before it is killed.
        const LONGEST_STALL_SECONDS: f64 = 5.0;
        let usual = usual_wait(self.longest_gap, self.unit);
        self.quiet
            <= match self.unit {
                Unit::Allocations => usual.max(self.span / 4.0) + FEW_ALLOCATIONS,
                Unit::Seconds => usual.max((self.span * 2.0 / 3.0).min(LONGEST_STALL_SECONDS)),
            }
    }
}

/// The longest wait for a rise that is in keeping with the earlier ones.
pub(super) fn usual_wait(longest_gap: f64, unit: Unit) -> f64 {
    /// Two of the watcher's slowest ticks.
    const FEWEST_SECONDS: f64 = 0.5;
    (2.0 * longest_gap).max(if let Unit::Seconds = unit { FEWEST_SECONDS } else { 0.0 })
}
