//! `whyoom check`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::path::{self, Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::{env, fs};

use whyoom_explain::probes::process;
use whyoom_explain::stored::{self, roll};
use whyoom_explain::text;
use whyoom_report::{Report, Trigger, words};
use whyoom_track::config::{self, Config, Expected, Level};
use whyoom_views::check::{self, Budget, Expectation};
use whyoom_views::job;

use crate::run;

const OVER_BUDGET: u8 = 1;
const BAD_USAGE: u8 = 2;
const COMMAND_FAILED: u8 = 3;
const NOT_MEASURED: u8 = 4;

/// So that no OOM that the job catches pushes out the report that names a site.
const MOST_REPORTS: &str = "1000";

const AFTER_HELP: &str = "Exit status:
  0  every process was measured, and is within the budget
  1  over the budget
  2  a bad flag or value
  3  the command failed, or could not be run
  4  the job, or a part of it, was not measured

Examples:
  whyoom check --max-peak 20GiB --max-growth 1MiB -- python train.py --steps 200
  whyoom check --max-peak 90% --keep --dir artifacts -- torchrun --nproc-per-node 8 train.py";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP, group = clap::ArgGroup::new("budget").required(true).multiple(true))]
pub struct Arguments {
    /// The most that a process may have in use on a GPU at once
    #[arg(long, value_name = "SIZE", group = "budget", value_parser = |text: &str| size(text, config::limit))]
    max_peak: Option<Level>,
    /// The most that may pile up from step to step, over the whole run
    #[arg(long, value_name = "SIZE", group = "budget", value_parser = |text: &str| size(text, config::rise))]
    max_growth: Option<Level>,
    /// How many processes must use a GPU [default: every rank that the launcher starts]
    #[arg(long, value_name = "COUNT")]
    processes: Option<NonZeroUsize>,
    /// Where the folder for this run's reports is made [default: whyoom-reports]
    #[arg(long)]
    dir: Option<OsString>,
    /// Keep the reports of a job that passes too
    #[arg(long)]
    keep: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// As a setting is read, except that 0 is a budget like any other, and none can be switched off.
fn size(text: &str, read: fn(&str) -> Result<Option<Level>, Expected>) -> Result<Level, String> {
    match read(config::unwrap(text)) {
        Ok(Some(level)) => Ok(level),
        Ok(None) if text.contains('0') => Ok(Level::Bytes(0)),
        Err(expected) if !expected.ends_with("off") => Err(format!("expected {expected}")),
        _ => Err("expected a size such as 512MiB or 1.5GB, or a percentage of the GPU".into()),
    }
}

fn as_setting(level: Option<Level>) -> Option<OsString> {
    Some(match level {
        Some(Level::Bytes(bytes)) => format!("{}B", bytes.max(1)).into(),
        Some(Level::Percent(percent)) => format!("{percent}%").into(),
        None => "off".into(),
    })
}

pub fn check(arguments: Arguments) -> ExitCode {
    let place = match RunFolder::make(arguments.dir.as_ref()) {
        Ok(place) => place,
        Err(message) => return end(NOT_MEASURED, &format!("whyoom: not measured: {}\n", words::printable(&message))),
    };
    let (status, mut text) = measure(&arguments, &place.folder);
    let has_reports = fs::read_dir(&place.folder).is_ok_and(|mut files| files.next().is_some());
    match has_reports && (status != 0 || arguments.keep) {
        true => text += &format!("Reports: {}\n", words::printable(&place.folder.to_string_lossy())),
        false => place.remove(),
    }
    end(status, &text)
}

/// Stdout is the command's. The status stands even if nobody reads stderr.
fn end(status: u8, text: &str) -> ExitCode {
    _ = io::stderr().write_all(text.as_bytes());
    status.into()
}

fn measure(arguments: &Arguments, folder: &Path) -> (u8, String) {
    let launched = run::launch(&run::Arguments {
        dir: Some(folder.into()),
        watermark: as_setting(arguments.max_peak),
        growth: as_setting(arguments.max_growth),
        at_exit: Some("on".into()),
        stderr: Some("off".into()),
        max_reports: Some(MOST_REPORTS.into()),
        command: arguments.command.clone(),
        ..run::Arguments::default()
    });
    let roll = roll::call(folder);
    let ending = match launched {
        Ok(ending) => ending,
        Err((status, message)) => {
            let status = match status {
                BAD_USAGE => BAD_USAGE,
                126 | 127 => COMMAND_FAILED,
                _ => NOT_MEASURED,
            };
            return (status, format!("whyoom: {}\n", words::printable(&message)));
        }
    };
    let (files, mut errors) = stored::find(folder);
    let mut reports = stored::load_each(&files, &mut errors, |loaded| {
        loaded
            .iter_mut()
            .filter(|it| it.request.is_none() && it.watermark_bytes.is_none())
            .for_each(Report::drop_chunks)
    });
    job::diagnose(&mut reports);
    let lost: Vec<String> = errors.iter().map(ToString::to_string).chain(roll.as_ref().err().cloned()).collect();
    let processes = arguments.processes.map(NonZeroUsize::get);
    let own_rank = process::own_rank().zip(roll::ranks());
    let expected = Expectation { roll: roll.unwrap_or_default(), processes, own_rank };
    let budget = Budget { peak: arguments.max_peak, growth: arguments.max_growth };
    let mut verdict = check::judge(&reports, budget, &expected);
    verdict.gaps.extend(lost);
    let (status, last_words) = if !ending.success() {
        // Whatever is missing follows from that.
        verdict.gaps.clear();
        (COMMAND_FAILED, format!("failed: {}", how_it_ended(ending)))
    } else if verdict.is_over() {
        (OVER_BUDGET, "failed: over the budget".into())
    } else if !verdict.gaps.is_empty() {
        (NOT_MEASURED, "failed: not all of the job was measured".into())
    } else {
        (0, format!("passed, with {} measured", words::counted(verdict.processes as u64, "process")))
    };
    let failure = if ending.success() { String::new() } else { want_of_memory(&reports) };
    (status, format!("{failure}{}whyoom: check {last_words}\n", check::as_text(&verdict, &reports)))
}

fn how_it_ended(ending: ExitStatus) -> String {
    match ending.signal() {
        Some(signal) => format!("the command was ended{}", words::by_signal(signal).trim_start_matches(',')),
        None => format!("the command ended with status {}", ending.code().unwrap_or(1)),
    }
}

/// What `whyoom run` would have said of the failure.
fn want_of_memory(reports: &[Report]) -> String {
    let tells = |report: &&Report| {
        report.request.is_some() || (report.trigger == Trigger::Killed && !report.findings.is_empty())
    };
    let mut leads = job::runs(reports).into_iter().rev().map(|run| run.lead().report);
    leads.find(tells).map(text::summary).unwrap_or_default()
}

/// A folder that no other run has written to.
struct RunFolder {
    folder: PathBuf,
    /// The folders above it that were made for it, innermost first.
    made: Vec<PathBuf>,
}

impl RunFolder {
    fn make(flag: Option<&OsString>) -> Result<RunFolder, String> {
        let flag = flag.map(|dir| ("WHYOOM_DIR".into(), dir.clone()));
        let (Config { dir, .. }, _) = Config::from_variables(env::vars_os().chain(flag));
        let make = || -> io::Result<RunFolder> {
            let above = path::absolute(&dir)?;
            let made = above.ancestors().take_while(|folder| !folder.exists()).map(PathBuf::from).collect();
            fs::create_dir_all(&above)?;
            let folder = tempfile::Builder::new().prefix("check-").tempdir_in(&above)?;
            roll::begin(folder.path())?;
            Ok(RunFolder { folder: folder.keep(), made })
        };
        make().map_err(|error| format!("{} cannot be written: {error}. Give another --dir.", dir.display()))
    }

    fn remove(&self) {
        _ = fs::remove_dir_all(&self.folder);
        _ = self.made.iter().try_for_each(fs::remove_dir);
    }
}
