//! What `whyoom run` does once its command has ended: the states that the job's dead processes left become reports.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use whyoom_explain::probes::cgroup::Cgroup;
use whyoom_explain::stored::state::{self, Identity, REQUESTS_TO_STOP, StoredState};
use whyoom_explain::stored::{Folder, PrivateFolder};
use whyoom_explain::text;
use whyoom_report::{Ending, Host, Report, words};
use whyoom_track::config::{Config, Stderr};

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
        let private = PrivateFolder::of_user();
        let places = if config.is_dir_chosen { vec![config.dir.clone()] } else { private.folders() };
        for (path, found) in places.iter().flat_map(|place| self.dead_states(place)) {
            // A job that has succeeded may well have stopped a helper that was still loading.
            if status.success() && path.to_string_lossy().ends_with(state::STOPPED) {
                continue;
            }
            let signal = status.signal().filter(|_| found.state.sketch.report.process.pid == command);
            let by_oom_killer = has_killed_since(found.state.oom_kills) && signal.is_none_or(|it| it == libc::SIGKILL);
            let report =
                (by_oom_killer || !was_told_to_stop).then(|| found.into_report(Some(Ending { signal, by_oom_killer })));
            let is_harmless = |report: &Report| {
                report.host.as_ref().is_some_and(Host::has_crashed_for_another_reason)
                    || (status.success() && !by_oom_killer && report.findings.is_empty())
            };
            match report.filter(|report| !is_harmless(report)) {
                Some(report) => reports.push((path, report)),
                None => remove(&path),
            }
        }
        let weight = |report: &Report| {
            (report.findings.first().map(|it| it.bytes), report.host.as_ref().map(|it| it.resident_bytes))
        };
        reports.sort_by_key(|(_, report)| Reverse(weight(report)));
        let mut text = String::new();
        for (index, (path, report)) in reports.iter().enumerate() {
            folder.go_after_others(report);
            let files = folder.add(report, &text::log(report), &private).0;
            let place = files.as_ref().map_or(path, |files| {
                remove(path);
                &files.log
            });
            // A crash has its own message, and is no sign of a want of memory.
            let ending = report.host.as_ref().and_then(|host| host.ending).unwrap_or_default();
            let is_crash = ending.signal.is_some_and(|signal| signal != libc::SIGKILL) && report.findings.is_empty();
            text += &match index {
                0 if config.stderr == Stderr::Full => {
                    format!("{}Full report: {}\n", text::log(report), place.display())
                }
                0 if !is_crash => format!("{}Full report: {}\n", text::summary(report), place.display()),
                ..MOST_REPORTS_NAMED => format!("{}; see {}\n", text::headline(report), place.display()),
                MOST_REPORTS_NAMED => format!("whyoom: {} more ended with it\n", reports.len() - index),
                _ => String::new(),
            };
        }
        places.iter().for_each(|place| Folder::new(Path::new(""), place).remove_if_empty());
        if reports.is_empty() && status.signal() == Some(libc::SIGKILL) {
            text = with_no_state(config, has_killed_since(self.oom_kills_before));
        }
        if config.stderr != Stderr::Off {
            _ = io::stderr().write_all(text.as_bytes());
        }
    }

    /// Other jobs may share the folder.
    fn dead_states(&self, folder: &Path) -> Vec<(PathBuf, StoredState)> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == state::EXTENSION));
        let is_ours =
            |found: &StoredState| !found.is_running && found.state.identity.is_below(&self.own, std::process::id());
        paths.filter_map(|path| Some((path.clone(), StoredState::open(&path).ok()?.filter(is_ours)?))).collect()
    }
}

/// Removes a state, and the half-written next one if the process died while it wrote that.
fn remove(state: &Path) {
    _ = fs::remove_file(state);
    _ = fs::remove_file(state.with_extension(format!("{}.part", state::EXTENSION)));
}

fn with_no_state(config: &Config, by_oom_killer: bool) -> String {
    let what =
        if by_oom_killer { "the kernel's OOM killer ended the job" } else { "the job ended abruptly, by SIGKILL" };
    let why = match config.host.then(|| obstacle(config)) {
        None => "WHYOOM_HOST is off".into(),
        Some(Some(obstacle)) => obstacle,
        Some(None) => "it was small, or had only just started, or the preload did not reach it".into(),
    };
    format!("whyoom: {what}. It kept no state, since {}\n", words::printable(&why))
}

/// Why no state can be written.
pub fn obstacle(config: &Config) -> Option<String> {
    let try_in = |path: &Path| {
        let (mut folder, trial) =
            (Folder::new(Path::new(""), path), path.join(format!("trial-{}", std::process::id())));
        let written = folder.put(&trial, b"\n");
        _ = fs::remove_file(&trial);
        folder.remove_if_empty();
        written
    };
    match config.is_dir_chosen {
        true => try_in(&config.dir).err().map(|error| format!("{} cannot be written: {error}", config.dir.display())),
        false => (PrivateFolder::of_user().in_the_first(try_in).is_none())
            .then(|| "none of the home, /var/tmp and /tmp can be written. Set WHYOOM_DIR".into()),
    }
}
