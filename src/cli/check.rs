use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn check(_: Arguments) -> ExitCode {
    todo!()
}
