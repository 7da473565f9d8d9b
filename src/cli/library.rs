use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn path(_: Arguments) -> ExitCode {
    todo!()
}
