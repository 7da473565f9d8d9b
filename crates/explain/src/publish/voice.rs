//! What goes to stderr, and when. A failure that may be harmless gets a line, and one that matters a screen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use whyoom_report::{Cause, Frame, Outcome, Report, words};
use whyoom_track::config::{Config, Stderr};
use whyoom_track::stack::Stack;

use super::entry::{Entry, Oom, Said};
use crate::causes::Draft;
use crate::stored::Files;
use crate::text::{self, findings};

const MOST_RETRIED_SITES: usize = 64;
/// Exceptions that come closer together than this are one search for a batch size.
const QUIET_AFTER_A_LINE: Duration = Duration::from_secs(60);
const QUIET_AT_A_PROMPT: Duration = Duration::from_secs(5);

pub struct Voice {
    stderr: Stderr,
    screens_left: usize,
    /// Sites whose failures have been withdrawn before.
    retried: Vec<Arc<Stack>>,
    last_line: Option<Instant>,
    /// The leaks that have had a screen at an exception.
    leaks_shown: Vec<Verdict>,
    last_host_screen: Option<(Instant, Verdict)>,
}

/// The first finding's cause and line.
type Verdict = (Cause, Option<Frame>);

fn verdict(report: &Report) -> Option<Verdict> {
    report.findings.first().map(|finding| (finding.cause.clone(), finding.location.clone()))
}

impl Voice {
    pub fn new(config: &Config) -> Voice {
        let (stderr, screens_left) = (config.stderr, config.max_reports);
        Voice {
            stderr,
            screens_left,
            retried: Vec::new(),
            last_line: None,
            leaks_shown: Vec::new(),
            last_host_screen: None,
        }
    }

    pub fn at_once(&mut self, entry: &mut Entry, report: &Report, previous: Option<&Oom>, may_wait: bool) -> String {
        let Some(Oom { failure, is_raised, .. }) = &entry.oom else {
            return if may_wait { String::new() } else { self.screen(entry, report) };
        };
        if *is_raised {
            return self.raised(entry, report);
        }
        let is_retry_of = |oom: &Oom| oom.failure.is_retried_by(&failure.origin.stack, failure.bytes, true);
        let is_retry = failure.call.is_some() && previous.is_some_and(is_retry_of);
        let is_brief = is_retry || self.retried.contains(&failure.origin.stack) || self.screens_left == 0;
        if is_brief && self.stderr == Stderr::Summary {
            return self.line(&text::headline(report), &entry.files);
        }
        self.screens_left = self.screens_left.saturating_sub(1);
        self.screen(entry, report)
    }

    pub fn repeated(&mut self, entry: &mut Entry, report: &Report, was_latest: bool) -> String {
        match &entry.oom {
            Some(oom) if oom.is_raised => self.raised(entry, report),
            // Otherwise the last words on stderr would be about some other failure.
            _ if !was_latest => self.line(&text::headline(report), &entry.files),
            _ => String::new(),
        }
    }

    fn raised(&mut self, entry: &mut Entry, report: &Report) -> String {
        let quiet = if is_interactive(entry) { QUIET_AT_A_PROMPT } else { QUIET_AFTER_A_LINE };
        entry.said = Said::Nothing;
        if self.last_line.is_some_and(|then| then.elapsed() < quiet) {
            return String::new();
        }
        (self.last_line, entry.said) = (Some(Instant::now()), Said::Headline);
        self.line(&text::headline(report), &entry.files)
    }

    /// A leak is worth a screen whether or not the job catches the exception. So is anything at a prompt, which catches
    /// them all.
    pub fn after_walk(&mut self, entry: &mut Entry, draft: &Draft) -> String {
        let leak = verdict(&draft.report).filter(|_| draft.names_a_leak);
        let new_leak =
            leak.filter(|leak| self.leaks_shown.len() < self.screens_left && !self.leaks_shown.contains(leak));
        let has_headline = entry.said == Said::Headline;
        let is_wanted = new_leak.is_some() || self.stderr == Stderr::Full || (has_headline && is_interactive(entry));
        match &entry.oom {
            None => self.screen(entry, &draft.report),
            Some(oom) if oom.is_raised && is_wanted && (oom.count == 1 || has_headline || new_leak.is_some()) => {
                self.leaks_shown.extend(new_leak);
                let screen = self.screen(entry, &draft.report);
                screen.split_inclusive('\n').skip(has_headline.into()).collect()
            }
            Some(_) => String::new(),
        }
    }

    /// A job that races into its limit passes several levels within seconds, with one answer for them all.
    pub fn of_the_host(&mut self, entry: &mut Entry, report: &Report) -> String {
        let now = verdict(report);
        let recent = self.last_host_screen.as_ref().filter(|(then, _)| then.elapsed() < QUIET_AFTER_A_LINE);
        if self.stderr == Stderr::Summary && recent.is_some_and(|(_, shown)| Some(shown) == now.as_ref()) {
            return self.line(&format!("{}{}", text::headline(report), in_brackets(report)), &entry.files);
        }
        self.last_host_screen = now.map(|verdict| (Instant::now(), verdict));
        self.screen(entry, report)
    }

    /// For the latest OOM, at the end. `raised` counts all that became exceptions.
    pub fn last_words(&mut self, entry: &mut Entry, report: &Report, raised: u64) -> String {
        let Some(Oom { is_raised: true, written: (_, outcome), .. }) = entry.oom else { return String::new() };
        let verdict = in_brackets(report);
        match (outcome, entry.said) {
            (Some(Outcome::Caught), _) => {
                let ooms = words::counted(raised, "OOM");
                self.line(&format!("whyoom: the job caught {ooms} and went on{verdict}"), &entry.files)
            }
            (Some(Outcome::Fatal), Said::Summary) => {
                self.line(&format!("whyoom: the OOM above ended the job{verdict}"), &entry.files)
            }
            (None, Said::Summary) => String::new(),
            _ => self.screen(entry, report),
        }
    }

    pub fn withdrawn(&mut self, ooms: &[Oom]) -> String {
        for stack in ooms.iter().map(|oom| &oom.failure.origin.stack) {
            if self.retried.len() < MOST_RETRIED_SITES && !self.retried.contains(stack) {
                self.retried.push(stack.clone());
            }
        }
        match ooms.is_empty() || self.stderr == Stderr::Off {
            true => String::new(),
            false => "whyoom: a retry succeeded, so that was no OOM and its report is withdrawn\n".into(),
        }
    }

    fn line(&self, text: &str, files: &Option<Files>) -> String {
        let see = files.as_ref().map_or(String::new(), |files| format!("; see {}", files.log.display()));
        if self.stderr == Stderr::Off { String::new() } else { format!("{text}{see}\n") }
    }

    pub fn screen(&self, entry: &mut Entry, report: &Report) -> String {
        entry.said = Said::Summary;
        let draw = match self.stderr {
            Stderr::Off => return String::new(),
            Stderr::Full => text::log,
            Stderr::Summary => text::summary,
        };
        draw(report)
            + &entry.files.as_ref().map_or(String::new(), |files| format!("Full report: {}\n", files.log.display()))
    }
}

fn in_brackets(report: &Report) -> String {
    findings::verdict(report).map_or(String::new(), |verdict| format!(" ({verdict})"))
}

fn is_interactive(entry: &Entry) -> bool {
    entry.oom.as_ref().is_some_and(|oom| oom.failure.origin.stack.is_interactive())
}
