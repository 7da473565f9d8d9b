//! `whyoom doctor`: a row for each thing that decides what a report can show.

mod command;
mod machine;
mod row;

use std::ffi::OsString;
use std::process::ExitCode;
use std::{env, path};

use whyoom_report::words::printable;
use whyoom_track::config::Config;

use crate::{aftermath, library, output};
use row::{Row, Verdict};

const EXAMPLES: &str = "Examples:
  whyoom doctor
  whyoom doctor -- .venv/bin/python train.py
  whyoom doctor -- conda run -n train torchrun train.py

The status is 1 if there is a problem, and otherwise 0.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The job's command. Its launcher and its Python are run, with a short probe in place of the script [default: python3]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn doctor(arguments: Arguments) -> ExitCode {
    let (config, complaints) = Config::from_variables(env::vars_os());
    let library = library::find();
    let mut rows = vec![machine::library(&library), machine::driver()];
    rows.extend(machine::nvml());
    rows.extend(command::examine(&arguments.command, library.as_deref().ok()));
    rows.extend(machine::limits(&config));
    let no_state = (config.host && !config.is_dir_chosen).then(|| aftermath::obstacle(&config)).flatten();
    rows.extend(
        no_state.map(|why| Row(Verdict::Problem, "states", format!("a kill will leave no report, since {why}"))),
    );
    rows.push(machine::folder(&path::absolute(&config.dir).unwrap_or(config.dir)));
    let complaints = complaints.iter().map(|complaint| complaint.line.trim_start_matches("whyoom: "));
    rows.extend(complaints.map(|line| Row(Verdict::Problem, "settings", line.into())));

    let line = |Row(verdict, topic, text): &Row| {
        let word = match verdict {
            Verdict::Good => "ok",
            Verdict::Note => "note",
            Verdict::Problem => "PROBLEM",
        };
        format!("{word:8}{topic:12}{}\n", printable(text))
    };
    let printed = output::print(rows.iter().map(line).collect::<String>());
    if rows.iter().any(|row| row.0 == Verdict::Problem) { ExitCode::FAILURE } else { printed }
}
