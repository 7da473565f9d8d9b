//! The rows that do not depend on the command.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use rustix::process::{Resource, getrlimit};
use whyoom_explain::probes::cgroup::Cgroup;
use whyoom_explain::probes::{limit, process};
use whyoom_explain::stored::Folder;
use whyoom_report::units::Bytes;
use whyoom_report::{Limit, LimitSource, words};
use whyoom_track::config::Config;

use super::row::Row;
use super::row::Verdict::{Good, Note, Problem};
use crate::{library, run};

const OLDEST_CUDA: i32 = 11080;

pub fn library(found: &Result<PathBuf, String>) -> Row {
    match found.clone().and_then(|library| try_loading(&library).map(|()| library)) {
        Ok(library) => Row(Good, "library", format!("{} (whyoom {})", library.display(), env!("CARGO_PKG_VERSION"))),
        Err(message) => Row(Problem, "library", message),
    }
}

/// Into this very command, which writes nothing else to stderr.
fn try_loading(library: &Path) -> Result<(), String> {
    let mut command = Command::new(env::current_exe().map_err(|error| error.to_string())?);
    run::preload(&mut command, library)?;
    let done = command.arg("--version").stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    let stderr = String::from_utf8_lossy(&done.stderr);
    let is_ours = |line: &&str| line.contains(library::NAME) && !line.starts_with("whyoom: ");
    match stderr.lines().find(is_ours) {
        None if done.status.success() => Ok(()),
        line => Err(format!("{} does not load: {}", library.display(), line.unwrap_or(&done.status.to_string()))),
    }
}

pub fn driver() -> Row {
    match whyoom_launch::driver::cuda_version() {
        Ok(version) => {
            let text = format!("for CUDA up to {}.{}", version / 1000, version % 1000 / 10);
            match version < OLDEST_CUDA {
                true => Row(Note, "driver", text + ". whyoom is made for 11.8 and later"),
                false => Row(Good, "driver", text),
            }
        }
        Err(error) => Row(Note, "driver", format!("none ({error}), so only host RAM will be watched")),
    }
}

pub fn nvml() -> Vec<Row> {
    const LOSS: &str = "so what other processes hold will count as unattributed";
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(_)) => return vec![Row(Note, "NVML", format!("not found, {LOSS}"))],
        Err(error) => return vec![Row(Note, "NVML", format!("does not start ({error}), {LOSS}"))],
    };
    let count = nvml.device_count().unwrap_or(0);
    let version = nvml.sys_driver_version().unwrap_or("of an unknown version".into());
    let mut text = format!("driver {version}, {}", words::counted(count.into(), "GPU"));
    if let Ok(visible) = env::var("CUDA_VISIBLE_DEVICES") {
        text += &format!(", CUDA_VISIBLE_DEVICES={visible}");
    }
    if !process::has_host_pids() {
        text += ". This is a container, so other processes may have no names";
    }
    let gpu = |index| -> Result<Row, NvmlError> {
        let device = nvml.device_by_index(index)?;
        let (name, memory) = (device.name().map_or(String::new(), |name| name + ", "), device.memory_info()?);
        let total = Bytes(memory.total.saturating_sub(memory.reserved));
        let text = format!("{index}: {name}{total}, {} free", Bytes(memory.free));
        Ok(match device.running_compute_processes() {
            Ok(all) => Row(Good, "GPU", format!("{text}, {} listed", words::counted(all.len() as u64, "process"))),
            Err(error) => Row(Note, "GPU", format!("{text}. Its processes cannot be listed ({error}), {LOSS}")),
        })
    };
    let gpus = (0..count).map(|index| gpu(index).unwrap_or_else(|error| Row(Note, "GPU", format!("{index}: {error}"))));
    [Row(Good, "NVML", text)].into_iter().chain(gpus).collect()
}

pub fn limits(config: &Config) -> Vec<Row> {
    let root = Path::new("/");
    let machine = limit::of_machine(root, Cgroup::find(root).as_ref());
    let space = getrlimit(Resource::As).current;
    let space = space.map(|bytes| Limit { source: LimitSource::AddressSpace, bytes, used_bytes: 0, cgroup: None });
    let host = match limit::tightest(machine, config.host_limit, 0, space) {
        _ if !config.host => Row(Note, "host limit", "not watched, since WHYOOM_HOST is off".into()),
        Some(limit) => {
            let (bytes, name, room) = (Bytes(limit.bytes), words::limit_name(&limit), Bytes(limit.room()));
            Row(Good, "host limit", format!("{bytes} ({name}), {room} free"))
        }
        None => Row(Note, "host limit", "unknown: set WHYOOM_HOST_LIMIT to be warned before a kill".into()),
    };
    let shared = rustix::fs::statvfs("/dev/shm").ok().filter(|about| about.f_blocks > 0).map(|about| {
        let [total, free] = [about.f_blocks, about.f_bavail].map(|blocks| Bytes(blocks.saturating_mul(about.f_frsize)));
        Row(Good, "/dev/shm", format!("{total}, {free} free"))
    });
    [host].into_iter().chain(shared).collect()
}

/// It writes as a report would be written, and leaves nothing.
pub fn folder(path: &Path) -> Row {
    let (mut folder, trial) = (Folder::new(Path::new(""), path), path.join(format!("trial-{}", std::process::id())));
    let existed = path.exists();
    let written = folder.put(&trial, b"\n");
    _ = fs::remove_file(&trial);
    if !existed {
        folder.remove_if_empty();
    }
    match written {
        Ok(()) => Row(Good, "folder", format!("{} can be written", path.display())),
        Err(error) => {
            let path = path.display();
            Row(
                Problem,
                "folder",
                format!(
                    "{path} cannot be written ({error}), so reports will go to stderr and to the private folder. Set WHYOOM_DIR"
                ),
            )
        }
    }
}
