//! The reports of many processes, read together.

mod gpus;
mod participant;
mod runs;
#[cfg(test)]
mod tests;
mod wrong_device;

pub use gpus::{Gpu, Tenant, gpus};
pub use participant::{Fate, Participant};
pub use runs::{Run, processes, runs};
pub use wrong_device::diagnose;
