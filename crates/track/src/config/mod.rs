//! Settings, read from `WHYOOM_*` environment variables.

mod settings;
mod values;

pub use settings::{Config, DEFAULT_DIR, Fault, JOBS_DIR, Stderr};
pub use values::{Expected, Level, limit, rise, unwrap};
