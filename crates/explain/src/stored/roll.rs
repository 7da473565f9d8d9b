//! The roll of the processes that have used CUDA. One that leaves through `_exit`, or is stopped by a signal, writes no
//! report, and nothing else would show that it was there.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};
use whyoom_report::Process;

use crate::probes::process;

/// A folder among the reports. Only `whyoom check` makes it.
const FOLDER: &str = "whyoom-roll";

/// How many ranks the launcher has started. torchrun's own figure comes first, since each node has its own torchrun.
const SIZE_VARIABLES: [&str; 5] =
    ["LOCAL_WORLD_SIZE", "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

#[derive(Serialize, Deserialize)]
pub struct Signature {
    pub process: Process,
    pub ranks: Option<usize>,
}

/// The count of ranks, as this process's environment has it.
pub fn ranks() -> Option<usize> {
    SIZE_VARIABLES.iter().find_map(|name| env::var(name).ok()?.trim().parse().ok())
}

pub fn begin(reports: &Path) -> io::Result<()> {
    fs::create_dir(reports.join(FOLDER))
}

/// Does nothing where no roll is kept. The time tells a process from an earlier one with its id.
pub fn sign(reports: &Path, started: SystemTime) {
    let folder = reports.join(FOLDER);
    if folder.is_dir() {
        let member = Signature { process: process::current(), ranks: ranks() };
        let host = member.process.host.replace(|character| !process::is_plain(character), "_");
        let time = started.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let file = folder.join(format!("{host}-{}-{time}.member", member.process.pid));
        _ = serde_json::to_vec(&member).map(|bytes| fs::write(file, bytes));
    }
}

/// Reads the roll, and takes it away.
pub fn call(reports: &Path) -> Result<Vec<Signature>, String> {
    let folder = reports.join(FOLDER);
    let read = |path: PathBuf| Ok(serde_json::from_slice(&fs::read(path)?)?);
    let members: io::Result<_> = fs::read_dir(&folder).and_then(|files| files.map(|it| read(it?.path())).collect());
    _ = fs::remove_dir_all(&folder);
    members.map_err(|error| format!("the list of the job's processes in {} is lost: {error}", folder.display()))
}
