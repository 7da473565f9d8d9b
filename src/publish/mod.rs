//! Decides what becomes of each report: its files, and whether it folds, goes or is withdrawn.
//!
//! The methods return the text for stderr, since only the shim can write there without risk to the job.

mod ending;
mod folder;
mod host;
#[cfg(test)]
mod tests;
mod voice;

use std::path::Path;
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::diagnose::Draft;
use crate::render::Log;
use crate::report::{Failure, Occasion, Outcome, Report};
pub use ending::Ending;
use folder::Files;
pub use folder::{Folder, is_made_by_whyoom};
use voice::{Said, Voice};

/// Repeats of one OOM may cost this much time, and a twentieth of the run beyond it. The rest are only counted.
const TIME_FOR_REPEATS: Duration = Duration::from_secs(1);

struct Entry {
    files: Files,
    oom: Option<Oom>,
    said: Said,
    /// It is on growth in host RAM that may be only loading.
    is_quiet: bool,
}

struct Oom {
    failure: Failure,
    is_first: bool,
    /// A framework raises it as an exception, which the job may well catch.
    is_raised: bool,
    names_a_leak: bool,
    count: u64,
    /// The thread that learns of it. For a failure in a backward pass, that is not the one that failed.
    catcher: u32,
    has_gone_on: bool,
    /// The count and the outcome that are on disk.
    written: (u64, Option<Outcome>),
}

/// A report that is on disk, and waits for a walk of Python's objects.
pub struct Waiting {
    pub draft: Draft,
    log: Log,
    files: Files,
    is_repeat: bool,
}

pub struct Publisher {
    folder: Folder,
    voice: Voice,
    most: usize,
    /// The latest is last.
    entries: Vec<Entry>,
    waiting: Option<Waiting>,
    /// How many OOMs have become exceptions, including those whose reports have gone.
    raised: u64,
    started: Instant,
    spent_on_repeats: Duration,
}

impl Publisher {
    pub fn new(config: &Config, start_folder: &Path) -> Self {
        Publisher {
            folder: Folder::new(start_folder, &config.dir),
            voice: Voice::new(config),
            most: config.max_reports,
            entries: Vec::new(),
            waiting: None,
            raised: 0,
            started: Instant::now(),
            spent_on_repeats: Duration::ZERO,
        }
    }

    /// `may_wait`: the job is in Python, and will soon come to a point at which `take_waiting` is called.
    pub fn publish(&mut self, occasion: &Occasion, may_wait: bool, make: impl FnOnce() -> Draft) -> String {
        let overdue = self.stop_waiting();
        let Occasion::Oom(failure) = occasion else { return overdue + &self.add(make(), None, may_wait) };
        self.went_on(failure.origin.thread);
        let is_raised = may_wait && (failure.call.is_none() || failure.message.is_some());
        self.raised += u64::from(is_raised);
        let is_same = |entry: &Entry| entry.oom.as_ref().is_some_and(|oom| oom.failure.is_same(failure));
        if let Some(index) = self.entries.iter().position(is_same) {
            return overdue + &self.fold(index, failure, may_wait, make);
        }
        let oom = Oom {
            failure: failure.clone(),
            is_first: self.latest_oom().is_none(),
            is_raised,
            names_a_leak: false,
            count: 1,
            catcher: failure.origin.thread,
            has_gone_on: false,
            written: (1, None),
        };
        overdue + &self.add(make(), Some(oom), may_wait)
    }

    pub fn take_waiting(&mut self, is_wanted: impl FnOnce(&Report) -> bool) -> Option<Waiting> {
        self.waiting.take_if(|waiting| is_wanted(&waiting.draft.report))
    }

    /// Takes a report back after the walk, which took this long.
    pub fn amend(&mut self, waiting: Waiting, walk: Option<Duration>) -> String {
        let Waiting { draft, mut log, files, is_repeat } = waiting;
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.files == files) else { return String::new() };
        if let Some(walk) = walk {
            let began = Instant::now();
            log.amend(&draft.report);
            _ = self.folder.write(&files, &draft.report, &log.text);
            self.spent_on_repeats += if is_repeat { walk + began.elapsed() } else { Duration::ZERO };
        }
        entry.oom.iter_mut().for_each(|oom| oom.names_a_leak = draft.names_a_leak);
        self.voice.after_walk(entry, &draft)
    }

    /// The walk has not come, and what there is to say must be said without it.
    pub fn stop_waiting(&mut self) -> String {
        self.waiting.take().map_or(String::new(), |waiting| self.amend(waiting, None))
    }

    /// Takes back the OOMs for which a retry has succeeded.
    pub fn withdraw(&mut self, is_retried: impl Fn(&Failure) -> bool) -> String {
        let is_gone = |entry: &mut Entry| entry.oom.as_ref().is_some_and(|oom| is_retried(&oom.failure));
        let gone: Vec<Entry> = self.entries.extract_if(.., is_gone).collect();
        gone.iter().for_each(|entry| self.folder.remove(&entry.files));
        let gone: Vec<Oom> = gone.into_iter().filter_map(|entry| entry.oom).collect();
        if let Some(first) = self.ooms().next().filter(|_| gone.iter().any(|oom| oom.is_first)) {
            first.is_first = true;
        }
        self.voice.withdrawn(&gone)
    }

    fn ooms(&mut self) -> impl DoubleEndedIterator<Item = &mut Oom> {
        self.entries.iter_mut().filter_map(|entry| entry.oom.as_mut())
    }

    fn latest_oom(&self) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.oom.is_some())
    }

    fn add(&mut self, draft: Draft, oom: Option<Oom>, may_wait: bool) -> String {
        let mut entry =
            Entry { files: self.folder.next_files(&draft.report), oom, said: Said::Nothing, is_quiet: false };
        let log = Log::new(&draft.report);
        let text = match self.folder.write(&entry.files, &draft.report, &log.text) {
            Ok(()) => {
                let previous = self.latest_oom().and_then(|index| self.entries[index].oom.as_ref());
                let text = self.voice.at_once(&mut entry, &draft.report, previous, may_wait);
                self.waiting = may_wait.then(|| Waiting { draft, log, files: entry.files.clone(), is_repeat: false });
                text
            }
            Err(error) => self.instead_of_files(&log.text, &error),
        };
        self.keep(entry);
        text
    }

    fn instead_of_files(&self, log: &str, error: &std::io::Error) -> String {
        format!("{log}whyoom: cannot write to {}: {error}. The full report is above.\n", self.folder.path().display())
    }

    fn keep(&mut self, entry: Entry) {
        self.entries.push(entry);
        while self.entries.len() > self.most {
            let latest_oom = self.latest_oom();
            let is_first_oom = |index: usize| self.entries[index].oom.as_ref().is_some_and(|oom| oom.is_first);
            let may_go = |&index: &usize| !is_first_oom(index) && Some(index) != latest_oom;
            let Some(oldest) = (0..self.entries.len() - 1).find(may_go) else { break };
            self.folder.remove(&self.entries.remove(oldest).files);
        }
    }

    fn fold(&mut self, index: usize, failure: &Failure, may_wait: bool, make: impl FnOnce() -> Draft) -> String {
        let was_latest = self.latest_oom() == Some(index);
        self.entries[index..].rotate_left(1);
        if let Some(oom) = self.ooms().next_back() {
            (oom.count, oom.catcher, oom.has_gone_on) = (oom.count + 1, failure.origin.thread, false);
        }
        if self.spent_on_repeats > TIME_FOR_REPEATS + self.started.elapsed() / 20 {
            return String::new();
        }
        let began = Instant::now();
        let waiting = self.rewrite_latest(make());
        self.spent_on_repeats += began.elapsed();
        let Some((waiting, entry)) = waiting.zip(self.entries.last_mut()) else { return String::new() };
        let text = self.voice.repeated(entry, &waiting.draft.report, was_latest);
        self.waiting = may_wait.then_some(waiting);
        text
    }

    /// Replaces the latest OOM's report, and gives it back if that worked.
    fn rewrite_latest(&mut self, mut draft: Draft) -> Option<Waiting> {
        let index = self.latest_oom()?;
        let Entry { files, oom: Some(oom), .. } = &mut self.entries[index] else { return None };
        draft.report.request.as_mut()?.count = oom.count;
        oom.written = (oom.count, None);
        let log = Log::new(&draft.report);
        self.folder.write(files, &draft.report, &log.text).ok()?;
        Some(Waiting { draft, log, files: files.clone(), is_repeat: true })
    }
}
