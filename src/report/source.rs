//! The text of source lines.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

const LARGEST_FILE: u64 = 8 << 20;
const LONGEST_LINE: usize = 300;

/// A line as a report has it.
pub fn shown(line: &str) -> Option<String> {
    let text = line.trim();
    (!text.is_empty()).then(|| text.chars().take(LONGEST_LINE).collect())
}

pub struct Sources<'a> {
    start_folder: &'a Path,
    started: SystemTime,
    files: FxHashMap<String, Vec<String>>,
}

impl<'a> Sources<'a> {
    pub fn new(start_folder: &'a Path, started: SystemTime) -> Self {
        Sources { start_folder, started, files: FxHashMap::default() }
    }

    pub fn line(&mut self, file: &str, line: u32) -> Option<String> {
        if !self.files.contains_key(file) {
            self.files.insert(file.into(), self.read(file).unwrap_or_default());
        }
        shown(self.files[file].get((line as usize).checked_sub(1)?)?)
    }

    /// A file that was edited while the job ran no longer has the lines that ran. A pipe would block.
    fn read(&self, file: &str) -> Option<Vec<String>> {
        let path = self.start_folder.join(file);
        let about = fs::metadata(&path).ok()?;
        if !about.is_file() || about.len() > LARGEST_FILE || about.modified().ok()? > self.started {
            return None;
        }
        let bytes = fs::read(path).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(String::from).collect())
    }
}
