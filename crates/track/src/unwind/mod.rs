//! Walks a native stack on x86-64, by one cached rule for each return address. Memory is read through closures.
//!
//! Only the rules that compilers give to ordinary functions are understood. The rest are left to libgcc.

mod cache;
mod rule;
mod tables;
#[cfg(test)]
mod tests;
mod walk;

pub use cache::{Cache, Epoch, Site};
pub use rule::Rule;
pub use tables::{Segment, rule_at};
pub use walk::{End, Registers, walk};
