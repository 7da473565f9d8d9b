//! Holds the reports of one job against a budget.

mod coverage;
mod text;
mod verdict;

pub use coverage::Expectation;
pub use text::as_text;
pub use verdict::{Budget, judge};
