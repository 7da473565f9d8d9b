//! `whyoom report`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use whyoom_explain::stored::{self, LoadError};
use whyoom_explain::text;
use whyoom_report::Report;
use whyoom_track::config;
use whyoom_views::formats::{self, Draw, FORMATS, Format};
use whyoom_views::job;

use crate::output::{self, complain};

/// Of more files than this, the chunks are kept only for the reports that are shown.
const MOST_KEPT_WHOLE: usize = 64;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A report's .json or .log file, gzipped or not, a folder of reports, or - for standard input
    #[arg(default_value = config::DEFAULT_DIR)]
    path: PathBuf,
    /// What to print [default: text, or its first screen on a terminal]
    #[arg(long, short, value_parser = format_parser(), ignore_case = true)]
    format: Option<Draw>,
    /// Write to this file, and not to stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only this rank's reports
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// As text, every report in turn, with no ranks folded
    #[arg(long)]
    all: bool,
}

impl Arguments {
    /// A log has thousands of lines, which would push its answer off a terminal.
    fn format(&self) -> Draw {
        let is_glance = !self.all && self.output.is_none() && io::stdout().is_terminal();
        let folded = if is_glance { formats::job_at_a_glance } else { formats::job };
        self.format.unwrap_or(Draw::Text { each: text::log, folded })
    }
}

const EXAMPLES: &str = "Examples:
  whyoom report
  whyoom report --format text | less
  whyoom report /scratch/run7/whyoom-reports --rank 3
  ssh node7 cat oom.json.gz | whyoom report -
  whyoom report --format html -o oom.html
  whyoom report --format pprof -o oom.pb.gz && go tool pprof -top oom.pb.gz";

fn format_parser() -> impl TypedValueParser<Value = Draw> {
    let value = |format: &Format| PossibleValue::new(format.names[0]).aliases(&format.names[1..]).help(format.help);
    PossibleValuesParser::new(FORMATS.iter().map(value)).map(|typed| {
        let is_meant = |format: &&Format| format.names.iter().any(|name| name.eq_ignore_ascii_case(&typed));
        FORMATS.iter().find(is_meant).expect("clap has taken it for one of the names").draw
    })
}

pub fn report(arguments: Arguments) -> ExitCode {
    let (files, mut errors) = stored::find(&arguments.path);
    if let Some(refusal) = refusal(&arguments, &files) {
        complain(refusal);
        return ExitCode::from(2);
    }
    let mut reports = read(&arguments, &files, &mut errors);
    let status =
        if reports.is_empty() { print_none(&arguments, errors.is_empty()) } else { print(&arguments, &mut reports) };
    errors.iter().for_each(complain);
    // The memory goes back at once with the process.
    std::mem::forget(reports);
    if errors.is_empty() { status } else { ExitCode::FAILURE }
}

fn refusal(arguments: &Arguments, files: &[PathBuf]) -> Option<String> {
    let Some(output) = &arguments.output else {
        let is_binary = matches!(arguments.format(), Draw::Binary(_));
        return (is_binary && io::stdout().is_terminal()).then(|| "that format is not text: add --output FILE".into());
    };
    let target = output.canonicalize().ok()?;
    let is_target = |file: &Path| file.canonicalize().is_ok_and(|file| file == target);
    let is_read = files.iter().any(|file| is_target(file) || is_target(&file.with_extension("log")));
    is_read.then(|| format!("{} is one of the reports, and would be lost: choose another --output", output.display()))
}

fn read(arguments: &Arguments, files: &[PathBuf], errors: &mut Vec<LoadError>) -> Vec<Report> {
    let is_text = matches!(arguments.format(), Draw::Text { .. });
    let is_thin = files.len() > MOST_KEPT_WHOLE && is_text && !arguments.all;
    let bar = progress_bar(files.len());
    let mut reports = stored::load_each(files, errors, |reports| {
        if let ([report], true) = (reports, is_thin) {
            report.drop_chunks();
        }
        bar.inc(1);
    });
    drop(bar);
    job::diagnose(&mut reports);
    reports.retain(|report| arguments.rank.is_none_or(|rank| report.process.rank == Some(rank)));
    for index in if is_thin { formats::shown_of_job(&reports) } else { Vec::new() } {
        errors.extend(stored::restore_chunks(&mut reports[index]).err());
    }
    reports
}

/// It draws itself only where stderr is a terminal.
fn progress_bar(files: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("reading reports {wide_bar} {pos}/{len}").expect("the template is valid");
    match files {
        ..2 => ProgressBar::hidden(),
        _ => ProgressBar::new(files as u64).with_style(style).with_finish(ProgressFinish::AndClear),
    }
}

fn print_none(arguments: &Arguments, is_all_read: bool) -> ExitCode {
    if !is_all_read {
        return ExitCode::FAILURE;
    }
    let of_rank = arguments.rank.map_or(String::new(), |rank| format!(" of rank {rank}"));
    complain(format!("there are no reports{of_rank} in {}", arguments.path.display()));
    match arguments.format() {
        Draw::Json => print(arguments, &mut []),
        Draw::Text { .. } if arguments.rank.is_none() => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn print(arguments: &Arguments, reports: &mut [Report]) -> ExitCode {
    reports.iter_mut().for_each(prefer_the_log);
    let (reports, file) = (&*reports, arguments.output.as_deref());
    let text = |each: fn(&Report) -> String, folded: fn(&[Report]) -> String| {
        let text =
            if arguments.all { reports.iter().map(each).collect::<Vec<_>>().join("\n") } else { folded(reports) };
        Ok(if file.is_none() { output::painted(text) } else { text }.into_bytes())
    };
    let drawn: Result<Vec<u8>, String> = match arguments.format() {
        Draw::Json => {
            return output::write(file, |out| serde_json::to_writer(&mut *out, reports).map(|()| writeln!(out))?);
        }
        Draw::Text { each, folded } => text(each, folded),
        Draw::Document(draw) => Ok(draw(reports).into_bytes()),
        Draw::Binary(draw) => draw(lead(reports)),
    };
    match drawn {
        Ok(bytes) => output::write(file, |out| out.write_all(&bytes)),
        Err(reason) => {
            complain(reason);
            ExitCode::FAILURE
        }
    }
}

/// Where a report names its file, the log is the one for people to read.
fn prefer_the_log(report: &mut Report) {
    let log = report.file.as_ref().map(|file| file.with_extension("log")).filter(|log| log.is_file());
    report.file = log.or(report.file.take());
}

/// For a format that holds one report.
fn lead(reports: &[Report]) -> &Report {
    let lead = job::processes(reports)[0];
    if reports.len() > 1 {
        let headline = text::headline(lead);
        complain(format!("of {} reports, this is the one on: {}", reports.len(), &headline["whyoom: ".len()..]));
    }
    lead
}
