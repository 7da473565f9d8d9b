//! The clocks: the time since the start, and the counts of what has happened on a device.

use serde::{Deserialize, Serialize};

/// Nanoseconds since the process started, on a monotonic clock. A recording keeps only the order of its events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(#[serde(skip)] pub u64);

impl Time {
    pub fn seconds(self) -> f64 {
        (self.0 / 1000) as f64 / 1e6
    }
}

/// Counts of what has happened on a device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub allocations: u64,
    pub frees: u64,
    pub backward_calls: u64,
    /// Layers and weights reached for the first time since the last backward call. While this runs, a loop is going
    /// deeper into a model, and not round it.
    pub new_layers: u64,
    /// Backward calls, visits to a layer that has run before, and calls of the job's compiled functions.
    pub work: u64,
}
