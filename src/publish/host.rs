//! Reports on host RAM. They neither fold nor wait, and leave a report that is waiting as it is.

use super::{Entry, Publisher, Said};
use crate::render;
use crate::report::Report;

impl Publisher {
    pub fn publish_host(&mut self, report: &Report, is_quiet: bool) -> String {
        let mut entry = Entry { files: self.folder.next_files(report), oom: None, said: Said::Nothing, is_quiet };
        let log = render::log(report);
        let text = match self.folder.write(&entry.files, report, &log) {
            _ if is_quiet => String::new(),
            Ok(()) => self.voice.of_the_host(&mut entry, report),
            Err(error) => self.instead_of_files(&log, &error),
        };
        self.keep(entry);
        text
    }

    pub fn withdraw_quiet(&mut self) {
        for entry in self.entries.extract_if(.., |entry| entry.is_quiet) {
            self.folder.remove(&entry.files);
        }
    }
}
