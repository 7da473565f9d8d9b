use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn doctor(_: Arguments) -> ExitCode {
    todo!()
}
