//! What the whole of a PyTorch job's step needs: what is live, the state still to come, and the activations still to come.
//!
//! docs/steps.md gives the method.

mod ahead;
mod beyond;
mod blocks;
mod buffers;
mod forecast;
mod further_calls;
mod input;
mod load;
mod logits;
mod pictures;
mod position;
mod seen;
mod state;

pub use forecast::{Forecast, Unseen};
pub use input::Swell;
pub use load::{Load, scaled};
