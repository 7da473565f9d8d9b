use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn diff(_: Arguments) -> ExitCode {
    todo!()
}
