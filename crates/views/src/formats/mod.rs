//! Draws a report. Each format has its file.

mod calls;
mod html;
mod markdown;
mod pickle;
mod pprof;
mod pytorch;
mod text;

pub use html::html;
pub use markdown::markdown;
pub use pprof::pprof;
pub use pytorch::pytorch;
pub use text::{job, job_in_brief, shown_of_job};
