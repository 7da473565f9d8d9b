//! Decides what becomes of each report: its files, and whether it folds, goes or is withdrawn.
//!
//! The methods return the text for stderr, since only the shim can write there without risk to the job.

mod budget;
mod ending;
mod entry;
mod host;
mod publisher;
#[cfg(test)]
mod tests;
mod voice;

pub use ending::Exit;
pub use publisher::Publisher;
