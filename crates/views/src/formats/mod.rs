//! Draws reports. Each format has its file, and a row in `FORMATS`.

mod calls;
mod html;
mod markdown;
mod pickle;
mod pprof;
mod pytorch;
mod text;

use whyoom_explain::text::{log, summary};
use whyoom_report::Report;

pub use html::{html, html_under};
pub use markdown::markdown;
pub use text::{job, job_at_a_glance, job_in_brief, shown_of_job};

pub struct Format {
    /// The first is shown, and any others are accepted too.
    pub names: &'static [&'static str],
    pub help: &'static str,
    pub draw: Draw,
}

#[derive(Clone, Copy)]
pub enum Draw {
    /// For a terminal: each report in turn, or all as one answer.
    Text {
        each: fn(&Report) -> String,
        folded: fn(&[Report]) -> String,
    },
    /// The reports as they are, which can be streamed.
    Json,
    Document(fn(&[Report]) -> String),
    /// It holds one report, and may refuse it.
    Binary(fn(&Report) -> Result<Vec<u8>, String>),
}

pub static FORMATS: &[Format] = &[
    Format {
        names: &["text"],
        help: "What the .log file holds, or one answer for many ranks",
        draw: Draw::Text { each: log, folded: job },
    },
    Format { names: &["summary"], help: "The first screen", draw: Draw::Text { each: summary, folded: job_in_brief } },
    Format { names: &["json"], help: "An array of the reports, oldest first", draw: Draw::Json },
    Format { names: &["html"], help: "One page with charts, which needs no network", draw: Draw::Document(html) },
    Format { names: &["markdown", "md"], help: "For a bug report", draw: Draw::Document(markdown) },
    Format {
        names: &["pytorch"],
        help: "A snapshot for torch.cuda._memory_viz, of the process that failed first",
        draw: Draw::Binary(pytorch::pytorch),
    },
    Format {
        names: &["pprof"],
        help: "A heap profile, of the process that failed first",
        draw: Draw::Binary(pprof::pprof),
    },
];
