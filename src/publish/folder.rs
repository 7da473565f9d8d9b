//! The folder that reports go to.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::report::{Report, Trigger};

pub struct Folder {
    path: PathBuf,
    last_number: u32,
    made_it: bool,
}

/// A report's two files.
#[derive(Clone, Debug, PartialEq)]
pub struct Files {
    pub number: u32,
    pub log: PathBuf,
    pub json: PathBuf,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Folder { path, last_number: 0, made_it: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Skips numbers that are taken: a restarted container has the same host name and process id.
    pub fn next_files(&mut self, report: &Report) -> Files {
        let process = &report.process;
        let host = process.host.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        let rank = process.rank.map_or(String::new(), |rank| format!("-rank{rank}"));
        loop {
            self.last_number += 1;
            let stem = format!("{host}-{}{rank}-{:03}", process.pid, self.last_number);
            let path = |trigger: Trigger, extension| self.path.join(format!("{stem}-{}.{extension}", trigger.name()));
            if !Trigger::ALL.into_iter().any(|other| path(other, "json").exists() || path(other, "log").exists()) {
                let (log, json) = (path(report.trigger, "log"), path(report.trigger, "json"));
                return Files { number: self.last_number, log, json };
            }
        }
    }

    pub fn write(&mut self, files: &Files, report: &Report, log: &str) -> io::Result<()> {
        let mut json = serde_json::to_vec(report)?;
        json.push(b'\n');
        // Tried first and not looked for: another rank may remove the folder at any time, with a withdrawn report.
        write_whole(&files.log, log.as_bytes()).or_else(|_| {
            self.made_it |= !self.path.is_dir();
            fs::create_dir_all(&self.path)?;
            write_whole(&files.log, log.as_bytes())
        })?;
        write_whole(&files.json, &json)
    }

    /// The folder goes too if this process made it and it is now empty.
    pub fn remove(&mut self, files: &Files) {
        _ = fs::remove_file(&files.json);
        _ = fs::remove_file(&files.log);
        if self.made_it {
            _ = fs::remove_dir(&self.path);
        }
    }
}

/// Private to the user, and complete or absent whenever the job is killed.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".part");
    _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(bytes).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
