//! The folder that reports go to.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::process::is_plain;
use crate::report::{Report, Trigger};

/// Below the size that `malloc` maps afresh.
const BUFFER_BYTES: usize = 96 << 10;

pub struct Folder {
    path: PathBuf,
    /// The job may delete the folder that it started in, which must then not be made again.
    start: Option<PathBuf>,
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
    pub fn new(start_folder: &Path, setting: &Path) -> Self {
        let path: PathBuf = start_folder.join(setting).components().collect();
        let start = (start_folder.is_absolute() && path.starts_with(start_folder)).then(|| start_folder.into());
        Folder { path, start, last_number: 0, made_it: false }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Skips numbers that are taken: a restarted container has the same host name and process id.
    pub fn next_files(&mut self, report: &Report) -> Files {
        loop {
            self.last_number += 1;
            let stem = format!("{}-{:03}", stem(report), self.last_number);
            let path = |trigger: Trigger, extension| self.path.join(format!("{stem}-{}.{extension}", trigger.name()));
            if !Trigger::WRITTEN.into_iter().any(|other| path(other, "json").exists() || path(other, "log").exists()) {
                let (log, json) = (path(report.trigger, "log"), path(report.trigger, "json"));
                return Files { number: self.last_number, log, json };
            }
        }
    }

    /// For a process that has ended: the number after those of all its reports.
    pub fn after_others(&mut self, report: &Report) -> Files {
        let start = stem(report) + "-";
        let number = |name: &str| name.strip_prefix(&start)?.split('-').next()?.parse::<u32>().ok();
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| number(entry.file_name().to_str()?));
        self.last_number = numbers.max().unwrap_or(0).min(u32::MAX / 2);
        self.next_files(report)
    }

    pub fn write(&mut self, files: &Files, report: &Report, log: &str) -> io::Result<()> {
        let json = |file: &mut File| {
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
            serde_json::to_writer(&mut out, report)?;
            out.write_all(b"\n").and_then(|()| out.flush())
        };
        let written = self.put(&files.log, log.as_bytes()).and_then(|()| write_whole(&files.json, json));
        written.inspect_err(|_| self.remove_if_empty())
    }

    /// Tried first and not looked for: another process may remove the folder at any time, with its last file.
    pub fn put(&mut self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let is_anothers = |owner| ![0, rustix::process::geteuid().as_raw()].contains(&owner);
        if self.path.symlink_metadata().is_ok_and(|about| about.is_symlink() && is_anothers(about.uid())) {
            return Err(io::Error::other("it is another user's symbolic link"));
        }
        let write = || write_whole(file, |file| file.write_all(bytes));
        let mut again = || {
            self.start.as_deref().map(fs::metadata).transpose()?;
            self.made_it |= !self.path.is_dir();
            DirBuilder::new().recursive(true).mode(MADE_BY_WHYOOM).create(&self.path)?;
            write()
        };
        write().or_else(|_| again()).or_else(|_| again())
    }

    pub fn remove(&mut self, files: &Files) {
        _ = fs::remove_file(&files.json);
        _ = fs::remove_file(&files.log);
        self.remove_if_empty();
    }

    /// Only as far up as whyoom made the folders.
    pub fn remove_if_empty(&self) {
        let is_ours = |(index, folder): &(usize, &Path)| {
            (*index == 0 && self.made_it) || folder.metadata().is_ok_and(|about| is_made_by_whyoom(about.mode()))
        };
        _ = self.path.ancestors().enumerate().take_while(is_ours).try_for_each(|(_, folder)| fs::remove_dir(folder));
    }

    pub fn was_made_here(&self) -> bool {
        self.made_it
    }
}

fn stem(report: &Report) -> String {
    let process = &report.process;
    let host = process.host.replace(|character| !is_plain(character), "_");
    format!("{host}-{}{}", process.pid, process.rank.map_or(String::new(), |rank| format!("-rank{rank}")))
}

/// The sticky bit tells whichever process leaves last that the folder is not the user's. One like `/tmp` is open to all.
const MADE_BY_WHYOOM: u32 = 0o1775;

pub fn is_made_by_whyoom(mode: u32) -> bool {
    mode & 0o1002 == 0o1000
}

/// Private to the user, and complete or absent whenever the job is killed.
fn write_whole(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".part");
    _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    write(&mut file).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
