//! Says which floors are growth. `trend` measures each, and `excuses` has everything else that could explain one.
//!
//! Four questions are put to the same table: what caused an OOM (`causes`), whether to warn on a device (`warning`) or on
//! the host (`host::alarms`), and what has grown over a whole run (`budget`).

pub mod budget;
mod evidence;
pub mod excuses;
pub mod scene;
#[cfg(test)]
mod tests;
pub mod trend;
pub mod warning;
