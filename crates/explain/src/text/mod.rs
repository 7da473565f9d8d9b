//! The first screen and the log of one report.

mod bfc;
pub mod findings;
pub mod host;
mod log;
mod peak;
pub mod shares;
mod sites;
mod summary;
#[cfg(test)]
mod tests;

pub use log::{Log, log};
pub use peak::peak;
pub use summary::{headline, summary};
