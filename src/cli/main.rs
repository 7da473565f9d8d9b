//! The `whyoom` command.

mod aftermath;
mod check;
mod diff;
mod doctor;
mod library;
mod program;
mod report;
mod run;
mod unwatched;

use std::process::ExitCode;

use clap::Parser;

/// Explains why a CUDA job ran out of memory.
#[derive(Parser)]
#[command(name = "whyoom", version, after_help = EXAMPLES)]
enum Command {
    /// Run a command with the shim preloaded
    Run(Box<run::Arguments>),
    /// Draw saved reports again
    Report(report::Arguments),
    /// Show what changed between two reports, by site
    Diff(diff::Arguments),
    /// Run a command, and fail if its GPU memory goes over a budget
    Check(Box<check::Arguments>),
    /// Say what will be seen on this machine, and in a command
    Doctor(doctor::Arguments),
    /// Print the library's path, for LD_PRELOAD
    Path(library::Arguments),
}

const EXAMPLES: &str = "Examples:
  whyoom run -- python train.py
  whyoom run --watermark 90% --signal USR2 -- torchrun --nproc-per-node 8 train.py
  whyoom report whyoom-reports";

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => run::run(*arguments),
        Command::Report(arguments) => report::report(arguments),
        Command::Diff(arguments) => diff::diff(arguments),
        Command::Check(arguments) => check::check(*arguments),
        Command::Doctor(arguments) => doctor::doctor(arguments),
        Command::Path(arguments) => library::path(arguments),
    }
}

fn complain(message: impl std::fmt::Display) {
    eprintln!("whyoom: {}", whyoom_core::render::printable(&message.to_string()));
}

fn print(text: impl AsRef<[u8]>) -> ExitCode {
    match std::io::Write::write_all(&mut std::io::stdout(), text.as_ref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            complain(format!("cannot write the output: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
