//! Samples of the host's heap.

pub mod heap;
pub mod stride;
