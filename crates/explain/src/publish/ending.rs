//! Tells an OOM that the job caught from the one that ended it, which is known only later.

use whyoom_report::Outcome;
use whyoom_track::framework::Framework;

use super::entry::Oom;
use super::publisher::Publisher;
use crate::causes::Draft;
use crate::occasion::Failure;
use crate::{stored, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// Python is shutting down after an exception that is an OOM, or that came from one.
    UncaughtOom,
    Status(i32),
}

impl Publisher {
    /// The latest OOM has reached Python on this thread.
    pub fn raised_on(&mut self, thread: u32) {
        self.ooms().next_back().filter(|oom| !oom.has_gone_on).into_iter().for_each(|oom| oom.catcher = thread);
    }

    /// The thread has asked for memory again.
    pub fn went_on(&mut self, thread: u32) {
        self.ooms().for_each(|oom| oom.has_gone_on |= oom.catcher == thread);
        // Its exception never reached Python, and a later walk would find other tensors at these addresses.
        self.waiting.take_if(|waiting| waiting.draft.report.request.as_ref().is_some_and(|r| r.thread == thread));
    }

    /// At the end: the latest OOM gets the report for which there was no time. A repeat does only if it may have been fatal.
    pub fn catch_up(&mut self, has_failed: bool, make: impl FnOnce(&Failure) -> Draft) -> String {
        // After a later allocation, a walk would find other tensors at these addresses.
        if let Some(oom) = self.put_off.take() {
            let (draft, may_wait) = (make(&oom.failure), oom.is_raised && !oom.has_gone_on);
            return self.stop_waiting() + &self.add(draft, Some(oom), may_wait);
        }
        let oom = self.latest_oom().and_then(|index| self.entries[index].oom.as_ref());
        if let Some(oom) = oom.filter(|oom| has_failed && oom.written.0 < oom.count && !oom.names_a_leak) {
            let (draft, may_wait) = (make(&oom.failure), !oom.has_gone_on);
            self.waiting = self.rewrite_latest(draft).filter(|_| may_wait);
        }
        String::new()
    }

    /// Brings the counts and the outcomes on disk up to date. It may be called again.
    pub fn finish(&mut self, ending: Exit) -> String {
        let mut text = self.stop_waiting();
        let (latest, highest) =
            (self.latest_oom(), self.entries.iter().flat_map(|entry| &entry.files).map(|files| files.number).max());
        for (index, entry) in self.entries.iter_mut().enumerate() {
            let (Some(oom), is_latest) = (&mut entry.oom, Some(index) == latest) else { continue };
            let now = (oom.count, oom.outcome(is_latest, ending));
            let has_changed = std::mem::replace(&mut oom.written, now) != now;
            let load = || match &entry.files {
                Some(files) => stored::load(&files.json).ok()?.pop(),
                None => self.unwritten.clone().filter(|_| is_latest),
            };
            let Some(mut report) = (has_changed || (is_latest && now.1.is_none())).then(load).flatten() else {
                continue;
            };
            report.request.iter_mut().for_each(|request| (request.count, request.outcome) = now);
            if let Some(old) = &mut entry.files {
                // One that has folded into an earlier report must still be the last in a listing.
                let is_buried = now.1 == Some(Outcome::Fatal) && Some(old.number) < highest;
                let files = if is_buried { self.folder.next_files(&report) } else { old.clone() };
                if self.folder.write(&files, &report, &text::log(&report)).is_ok() && is_buried {
                    self.folder.remove(&std::mem::replace(old, files));
                }
            }
            if is_latest {
                text += &self.voice.last_words(entry, &report, self.raised);
            }
        }
        text
    }
}

impl Oom {
    fn outcome(&self, is_latest: bool, ending: Exit) -> Option<Outcome> {
        match ending {
            _ if self.written.1 == Some(Outcome::Fatal) => self.written.1,
            Exit::UncaughtOom if is_latest => Some(Outcome::Fatal),
            // JAX may raise the error much later, when the result is read.
            _ if self.has_gone_on && ending != Exit::Status(0) && self.failure.framework() == Some(Framework::Jax) => {
                None
            }
            _ if self.has_gone_on => Some(Outcome::Caught),
            // An exception can end any other thread with no effect on the status.
            Exit::Status(0) => (self.catcher == std::process::id()).then_some(Outcome::Caught),
            Exit::Status(_) if is_latest => Some(Outcome::Fatal),
            _ => None,
        }
    }
}
