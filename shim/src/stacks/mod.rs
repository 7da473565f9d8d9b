//! Captures the calling thread's stack, and gives equal stacks one copy.

mod backward;
mod bare;
mod calls;
mod capture;
mod here;
mod interner;
mod loaders;
mod native;
mod predictor;
mod tasks;
mod waiters;

pub use backward::{Op, RUNNING, running};
pub use calls::OWN_CALL;
pub use capture::{Stacks, origin};
pub use here::Here;
pub use loaders::{Loading, WORKS_FOR, has_load_failed};
pub use predictor::Predictor;
