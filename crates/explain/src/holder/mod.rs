//! Finds the Python variable that holds a chunk. A stack says who made a tensor, and not who keeps it.
//!
//! `walk` reaches the objects, `claims` gives each chunk to one of them, and `path` writes the way there.

mod buffers;
mod claims;
mod deadline;
mod path;
mod python;
mod survey;
mod walk;

pub use buffers::{Allowance, Buffer};
pub use python::{Hold, Kind, Link, Object, Python, Variable};
pub use survey::{Holds, SearchLimits, Survey};
