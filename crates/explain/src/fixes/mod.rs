//! Chooses the fixes for a step that does not fit, by working out what each would leave of it.

mod effect;
mod offers;
mod plan;

pub use effect::{Estimate, largest_batch};
pub use plan::{Plan, plans};
