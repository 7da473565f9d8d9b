//! What `whyoom run` does once its command has ended: the states that the job's dead processes left become reports.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use whyoom_core::config::{Config, Stderr};
use whyoom_core::host::cgroup::Cgroup;
use whyoom_core::host::state::{self, Found, Identity, REQUESTS_TO_STOP};
use whyoom_core::publish::Folder;
use whyoom_core::render;
use whyoom_core::report::{Ending, Report};

/// The processes that end together may be hundreds.
const MOST_REPORTS_NAMED: usize = 3;

pub struct Aftermath {
    own: Identity,
    cgroup: Option<Cgroup>,
    oom_kills_before: Option<u64>,
}

impl Aftermath {
    /// Before the command starts.
    pub fn expect() -> Aftermath {
        let cgroup = Cgroup::find(Path::new("/"));
        Aftermath {
            own: Identity::own(Vec::new()),
            oom_kills_before: cgroup.as_ref().and_then(Cgroup::oom_kills),
            cgroup,
        }
    }

    pub fn settle(&self, config: &Config, command: u32, status: ExitStatus) {
        let oom_kills = self.cgroup.as_ref().and_then(Cgroup::oom_kills);
        let has_killed_since = |before: Option<u64>| before.zip(oom_kills).is_some_and(|(before, now)| now > before);
        let was_told_to_stop = status.signal().is_some_and(|signal| REQUESTS_TO_STOP.contains(&signal));
        let mut folder = Folder::new(Path::new(""), &config.dir);
        let mut reports = Vec::new();
        for (path, found) in self.dead_states(&config.dir) {
            let signal = status.signal().filter(|_| found.state.sketch.report.process.pid == command);
            let by_oom_killer = has_killed_since(found.state.oom_kills) && signal.is_none_or(|it| it == libc::SIGKILL);
            match was_told_to_stop && !by_oom_killer {
                true => remove(&path),
                false => reports.push((path, found.into_report(Some(Ending { signal, by_oom_killer })))),
            }
        }
        let weight = |report: &Report| {
            (report.findings.first().map(|it| it.bytes), report.host.as_ref().map(|it| it.resident_bytes))
        };
        reports.sort_by_key(|(_, report)| Reverse(weight(report)));
        let mut text = String::new();
        for (index, (path, report)) in reports.iter().enumerate() {
            let files = folder.after_others(report);
            let place = match folder.write(&files, report, &render::log(report)) {
                Ok(()) => (remove(path), &files.log).1,
                Err(_) => path,
            };
            // A crash has its own message, and is no sign of a want of memory.
            let ending = report.host.as_ref().and_then(|host| host.ending).unwrap_or_default();
            let is_crash = ending.signal.is_some_and(|signal| signal != libc::SIGKILL) && report.findings.is_empty();
            text += &match index {
                0 if config.stderr == Stderr::Full => {
                    format!("{}Full report: {}\n", render::log(report), place.display())
                }
                0 if !is_crash => format!("{}Full report: {}\n", render::summary(report), place.display()),
                ..MOST_REPORTS_NAMED => format!("{}; see {}\n", render::headline(report), place.display()),
                MOST_REPORTS_NAMED => format!("whyoom: {} more ended with it\n", reports.len() - index),
                _ => String::new(),
            };
        }
        folder.remove_if_empty();
        if reports.is_empty() && status.signal() == Some(libc::SIGKILL) {
            text = with_no_state(config, has_killed_since(self.oom_kills_before));
        }
        if config.stderr != Stderr::Off {
            _ = io::stderr().write_all(text.as_bytes());
        }
    }

    /// Other jobs may share the folder.
    fn dead_states(&self, folder: &Path) -> Vec<(PathBuf, Found)> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == state::EXTENSION));
        let is_ours = |found: &Found| !found.is_running && found.state.identity.is_below(&self.own, std::process::id());
        paths.filter_map(|path| Some((path.clone(), Found::open(&path).ok()?.filter(is_ours)?))).collect()
    }
}

/// With the next state, if the process died while it wrote that.
fn remove(state: &Path) {
    _ = fs::remove_file(state);
    _ = fs::remove_file(state.with_extension(format!("{}.part", state::EXTENSION)));
}

fn with_no_state(config: &Config, by_oom_killer: bool) -> String {
    let what =
        if by_oom_killer { "the kernel's OOM killer ended the job" } else { "the job ended abruptly, by SIGKILL" };
    let mut folder = Folder::new(Path::new(""), &config.dir);
    let trial = config.dir.join(format!("trial-{}", std::process::id()));
    let why = match config.host.then(|| folder.put(&trial, b"\n")) {
        None => "WHYOOM_HOST is off".into(),
        Some(Err(error)) => format!("{} cannot be written: {error}", config.dir.display()),
        Some(Ok(())) => "it was small, or had only just started, or the preload did not reach it".into(),
    };
    _ = fs::remove_file(&trial);
    folder.remove_if_empty();
    format!("whyoom: {what}. It kept no state, since {}\n", render::printable(&why))
}
