//! The `whyoom` command.

mod aftermath;
mod report;
mod run;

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
}

const EXAMPLES: &str = "Examples:
  whyoom run -- python train.py
  whyoom run --watermark 90% --signal USR2 -- torchrun --nproc-per-node 8 train.py
  whyoom report whyoom-reports";

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => run::run(*arguments),
        Command::Report(arguments) => report::report(arguments),
    }
}

fn complain(message: impl std::fmt::Display) {
    eprintln!("whyoom: {}", whyoom_core::render::printable(&message.to_string()));
}
