//! What changed between two runs. docs/ci.md describes the JSON.

mod compare;
mod files;
mod pairs;
mod result;
mod shares;
mod sites;
mod text;

pub use compare::diff;
pub use text::as_text;
