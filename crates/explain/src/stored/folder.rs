//! The folder that reports go to.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use whyoom_report::{Report, Trigger};

use super::disk::{MADE_BY_WHYOOM, remove_made_folders, write_whole};
use super::private::{self, PrivateFolder};
use crate::probes::process::is_plain;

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

    /// For when this one cannot be written: its counterpart in the private folder, with the numbers going on.
    pub fn refuge(&self, private: &Path) -> Folder {
        Folder { path: private::refuge(private, &self.path), start: Some(private.into()), made_it: false, ..*self }
    }

    /// Writes a report that has no files yet. Where that fails, this becomes the refuge if that works, and the error is
    /// returned beside the files.
    pub fn add(&mut self, report: &Report, log: &str, private: &PrivateFolder) -> (Option<Files>, Option<String>) {
        let files = self.next_files(report);
        let Err(error) = self.write(&files, report, log) else { return (Some(files), None) };
        let error = format!("cannot write to {}: {error}", self.path.display());
        self.last_number -= 1;
        let in_refuge = private.away_from(&self.path).in_the_first(|private| {
            let mut refuge = self.refuge(private);
            let files = refuge.next_files(report);
            refuge.write(&files, report, log).map(|()| (refuge, files))
        });
        (
            in_refuge.map(|(refuge, files)| {
                *self = refuge;
                files
            }),
            Some(error),
        )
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

    /// For a process that has ended: the next number is after those of all its reports.
    pub fn go_after_others(&mut self, report: &Report) {
        let start = stem(report) + "-";
        let number = |name: &str| name.strip_prefix(&start)?.split('-').next()?.parse::<u32>().ok();
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| number(entry.file_name().to_str()?));
        self.last_number = numbers.max().unwrap_or(0).min(u32::MAX / 2);
    }

    pub fn write(&mut self, files: &Files, report: &Report, log: &str) -> io::Result<()> {
        let json = |file: &mut File| {
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
            serde_json::to_writer(&mut out, report)?;
            out.write_all(b"\n").and_then(|()| out.flush())
        };
        // The log can be made from the JSON, so a kill between the two loses nothing.
        let written = self.put_with(&files.json, json).and_then(|()| self.put(&files.log, log.as_bytes()));
        written.inspect_err(|_| if files.log.exists() { self.remove_if_empty() } else { self.remove(files) })
    }

    pub fn put(&mut self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        self.put_with(file, |file| file.write_all(bytes))
    }

    /// Tried first and not looked for: another process may remove the folder at any time, with its last file.
    fn put_with(&mut self, file: &Path, content: impl Fn(&mut File) -> io::Result<()>) -> io::Result<()> {
        let is_anothers = |owner| ![0, rustix::process::geteuid().as_raw()].contains(&owner);
        if self.path.symlink_metadata().is_ok_and(|about| about.is_symlink() && is_anothers(about.uid())) {
            return Err(io::Error::other("it is another user's symbolic link"));
        }
        let write = || write_whole(file, &content);
        let mut again = || {
            self.start.as_deref().map(fs::metadata).transpose()?;
            self.made_it |= !self.path.is_dir();
            DirBuilder::new().recursive(true).mode(MADE_BY_WHYOOM).create(&self.path)?;
            write()
        };
        let mut if_missing = |written: io::Result<()>| match written {
            Err(error) if error.kind() == io::ErrorKind::NotFound => again(),
            other => other,
        };
        let second = if_missing(write());
        if_missing(second)
    }

    pub fn remove(&mut self, files: &Files) {
        _ = fs::remove_file(&files.log);
        _ = fs::remove_file(&files.json);
        self.remove_if_empty();
    }

    /// Only as far up as whyoom made the folders.
    pub fn remove_if_empty(&self) {
        match self.made_it && fs::remove_dir(&self.path).is_ok() {
            true => self.path.parent().into_iter().for_each(remove_made_folders),
            false => remove_made_folders(&self.path),
        }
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
