//! Draws a report. Each format has its file.

mod bfc;
mod calls;
mod check;
mod diff;
mod findings;
mod host;
mod html;
mod job;
mod log;
mod markdown;
mod pickle;
mod pprof;
mod pytorch;
mod sites;
mod summary;
#[cfg(test)]
pub(crate) mod tests;
mod words;

pub use check::check;
pub use diff::diff;
pub use findings::verdict;
pub use host::{by_signal, limit_name};
pub use html::html;
pub use job::{job, job_in_brief, shown_of_job};
pub use log::{Log, log};
pub use markdown::markdown;
pub use pprof::pprof;
pub use pytorch::pytorch;
pub use summary::{headline, summary};
pub use words::{counted, other_process, place, printable, process_name, ranks, site as site_name};

/// Appends a line to a `String`, with any control character from the job's own text made harmless.
macro_rules! put {
    ($out:expr) => { $out.push('\n') };
    ($out:expr, $($format:tt)+) => {{
        $out.push_str(&$crate::render::printable(&format!($($format)+)));
        $out.push('\n');
    }};
}
use put;
