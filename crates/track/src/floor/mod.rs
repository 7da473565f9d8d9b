//! What a spot still holds when the job comes round to it again has survived a step. The least that it holds is its floor,
//! and growth is a floor that keeps rising.
//!
//! On a device every allocation is counted, and on the host the amount is sampled. Both end in one `Floor`.

mod counted;
mod rule;
mod sampled;

pub use counted::{Climb, Mark, Summit};
pub use rule::{FEWEST_RISES, Floor, Unit};
pub use sampled::Series;
