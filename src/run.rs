//! `whyoom run`. It stays as the command's parent, so that it can report on a job that is killed.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{self, Path};
use std::process::{Command, ExitCode, ExitStatus};

use whyoom_explain::stored::PrivateFolder;
use whyoom_track::config::{self, Config};

use crate::aftermath::Aftermath;
use crate::library::{self, NAME};
use crate::output::complain;
use crate::unwatched::Inspector;

pub const EXAMPLES: &str = "Examples:
  whyoom run -- python train.py
  whyoom run --at-exit --dir /scratch/reports -- torchrun --nproc-per-node 8 train.py
  whyoom run -- jupyter lab";

// As `env` and the shells have them.
const BAD_USAGE: u8 = 2;
const NO_PRELOAD: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Each flag sets the variable of its name: --at-exit is WHYOOM_AT_EXIT.
#[derive(clap::Args, Default)]
pub struct Arguments {
    /// Where reports go [default: whyoom-reports]
    #[arg(long)]
    pub dir: Option<OsString>,
    /// Report when the memory that survives each step has risen by this much [default: 10%]
    #[arg(long, value_name = "SIZE")]
    pub growth: Option<OsString>,
    /// Report when the memory in use first passes this level
    #[arg(long, value_name = "SIZE")]
    pub watermark: Option<OsString>,
    /// Report on this signal, such as USR2
    #[arg(long)]
    pub signal: Option<OsString>,
    /// Report at exit, with the peak
    #[arg(long, value_name = "SWITCH", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub at_exit: Option<OsString>,
    /// What goes to stderr: summary, full or off [default: summary]
    #[arg(long, value_name = "AMOUNT")]
    pub stderr: Option<OsString>,
    /// Reports kept for each process [default: 20]
    #[arg(long, value_name = "COUNT")]
    pub max_reports: Option<OsString>,
    /// Capture native frames for every tensor, and not only for the first at each site (slow)
    #[arg(long, value_name = "SWITCH", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
    pub native_stacks: Option<OsString>,
    /// Search Python's objects for the variable that holds the memory: on, off, or the longest time [default: 2s]
    #[arg(long, value_name = "TIME")]
    pub holder: Option<OsString>,
    /// Watch host RAM [default: on]
    #[arg(long, value_name = "SWITCH")]
    pub host: Option<OsString>,
    /// The level of host RAM at which the job will be killed [default: the cgroup's limit, else RAM]
    #[arg(long, value_name = "SIZE")]
    pub host_limit: Option<OsString>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> ExitCode {
    match launch(&arguments) {
        Ok(status) => whyoom_launch::end_as(status),
        Err((status, message)) => {
            complain(message);
            status.into()
        }
    }
}

/// Runs the command to its end. An error has the status to end with.
pub fn launch(arguments: &Arguments) -> Result<ExitStatus, (u8, String)> {
    let (mut command, config) = prepare(arguments)?;
    let aftermath = Aftermath::expect();
    let lookout = Inspector::new(&mut command, &config);
    let ended = whyoom_launch::run(&mut command, || lookout.start()).map_err(|error| {
        let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
        (status, format!("cannot run {}: {error}", arguments.command[0].display()))
    })?;
    lookout.finish(&arguments.command, &ended);
    aftermath.settle(&config, ended.pid, ended.status);
    Ok(ended.status)
}

fn prepare(arguments: &Arguments) -> Result<(Command, Config), (u8, String)> {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let (mut config, _) = Config::from_variables(env::vars_os());
    for (flag, value) in [
        ("dir", &arguments.dir),
        ("growth", &arguments.growth),
        ("watermark", &arguments.watermark),
        ("signal", &arguments.signal),
        ("at-exit", &arguments.at_exit),
        ("stderr", &arguments.stderr),
        ("max-reports", &arguments.max_reports),
        ("native-stacks", &arguments.native_stacks),
        ("holder", &arguments.holder),
        ("host", &arguments.host),
        ("host-limit", &arguments.host_limit),
    ] {
        let Some(value) = value else { continue };
        let name = format!("WHYOOM_{}", flag.to_uppercase().replace('-', "_"));
        config.set(&name, value).map_err(|expected| (BAD_USAGE, format!("--{flag} {value:?}: expected {expected}")))?;
        command.env(name, value);
    }
    // One folder for the whole job, wherever its processes start.
    config.dir = path::absolute(&config.dir).unwrap_or(config.dir);
    command.env(if config.is_dir_chosen { "WHYOOM_DIR" } else { config::JOBS_DIR }, &config.dir);
    command.envs(PrivateFolder::of_user().for_the_job(&config.dir));
    library::find().and_then(|library| preload(&mut command, &library)).map_err(|message| (NO_PRELOAD, message))?;
    Ok((command, config))
}

/// Ours goes after any preload that is there, since some (ASan) must come first.
pub fn preload(command: &mut Command, library: &Path) -> Result<(), String> {
    let text = library.to_string_lossy();
    if text.contains(':') {
        return Err(format!("cannot preload {text}: the loader takes no path with a colon in it"));
    }
    let mut entry = library.as_os_str();
    // The loader splits LD_PRELOAD at spaces, but not its search path.
    if let Some(folder) = library.parent().filter(|_| text.contains(' ')) {
        command.env("LD_LIBRARY_PATH", appended("LD_LIBRARY_PATH", folder.as_os_str()));
        entry = OsStr::new(NAME);
    }
    let present = env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_ours = |entry: &str| entry.ends_with(NAME) && Path::new(entry).is_file();
    if !present.to_string_lossy().split([':', ' ']).any(is_ours) {
        command.env("LD_PRELOAD", appended("LD_PRELOAD", entry));
    }
    Ok(())
}

fn appended(variable: &str, entry: &OsStr) -> OsString {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(entry);
    list
}
