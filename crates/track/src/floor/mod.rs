//! Floors.

mod sampled;

pub use sampled::Series;
