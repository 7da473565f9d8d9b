//! What the publisher remembers of each report.

use whyoom_report::Outcome;

use crate::occasion::Failure;
use crate::stored::Files;

/// How much of one report has been on stderr.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Said {
    Nothing,
    Headline,
    Summary,
}

pub struct Entry {
    pub(super) id: u64,
    /// `None` where nothing could be written.
    pub(super) files: Option<Files>,
    pub(super) oom: Option<Oom>,
    pub(super) said: Said,
}

pub struct Oom {
    pub(super) failure: Failure,
    pub(super) is_first: bool,
    /// A framework raises it as an exception, which the job may well catch.
    pub(super) is_raised: bool,
    pub(super) names_a_leak: bool,
    pub(super) count: u64,
    /// The thread that learns of it. For a failure in a backward pass, that is not the one that failed.
    pub(super) catcher: u32,
    pub(super) has_gone_on: bool,
    /// The count and the outcome that are on disk.
    pub(super) written: (u64, Option<Outcome>),
}
