//! Growth.

#[cfg(test)]
mod tests;
pub mod trend;
pub mod warning;
