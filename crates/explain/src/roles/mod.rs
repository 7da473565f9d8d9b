//! What memory is for, and which part of the model has it.

mod parts;
mod sorting;
mod tally;

pub use sorting::{Item, Sorted, vocabulary};
pub use tally::{Tally, class_on};
