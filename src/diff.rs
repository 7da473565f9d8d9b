//! `whyoom diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use whyoom_explain::stored;
use whyoom_report::Report;
use whyoom_views::{diff, job};

use crate::output::{self, complain};

const EXAMPLES: &str = "Examples:
  whyoom run --at-exit --dir before -- python train.py     # and after the fix, with --dir after
  whyoom diff before after
  whyoom diff --format json node7-5121-001-growth.json node7-5121-003-oom.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A report's .json or .log file, or a folder of reports
    before: PathBuf,
    /// The same, from the later run
    after: PathBuf,
    #[arg(long, short, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
    /// The most rows in each table of the text
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The largest changes
    Text,
    /// Every site
    Json,
}

pub fn diff(arguments: Arguments) -> ExitCode {
    let ((before, is_before_whole), (after, is_after_whole)) = (load(&arguments.before), load(&arguments.after));
    if before.is_empty() || after.is_empty() {
        return ExitCode::FAILURE;
    }
    let diff = diff::diff(&before, &after);
    let printed = output::print(match arguments.format {
        Format::Text => diff::as_text(&diff, arguments.top),
        Format::Json => serde_json::to_string(&diff).expect("its keys are all strings") + "\n",
    });
    if is_before_whole && is_after_whole { printed } else { ExitCode::FAILURE }
}

/// Also returns whether every file could be read.
fn load(path: &Path) -> (Vec<Report>, bool) {
    let (files, mut errors) = stored::find(path);
    let mut reports = stored::load_each(&files, &mut errors, |loaded| loaded.iter_mut().for_each(Report::drop_chunks));
    job::diagnose(&mut reports);
    errors.iter().for_each(complain);
    let advice = "A healthy run leaves one only with --at-exit";
    if reports.is_empty() && errors.is_empty() {
        complain(format!("there are no reports in {}. {advice}", path.display()));
    } else if !path.exists() {
        complain(advice);
    }
    (reports, errors.is_empty())
}
