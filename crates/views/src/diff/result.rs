//! What a comparison gives. It is also the JSON of `whyoom diff`.

use serde::Serialize;
use whyoom_report::{Finding, Frame, MemoryKind, Process, Role, Trigger};

#[derive(Serialize)]
pub struct Diff<'a> {
    pub processes: Vec<Comparison<'a>>,
    pub only_before: Vec<&'a Process>,
    pub only_after: Vec<&'a Process>,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    pub before: Moment<'a>,
    pub after: Moment<'a>,
    pub totals: Vec<Total>,
    /// What was live at the two reports. The largest change is first, as in the other tables of sites.
    pub sites: Vec<Change<'a>>,
    /// The same memory on the GPUs, by role and by part of the model.
    pub shares: Vec<ShareChange<'a>>,
    /// That with what each step had yet to add, where both reports foresee it.
    pub shares_of_step: Vec<ShareChange<'a>>,
    /// What each site held at the peak of each run, where either has a report at exit.
    pub at_peak: Vec<Change<'a>>,
    /// The same memory, by role and by part of the model.
    pub shares_at_peak: Vec<ShareChange<'a>>,
    /// The most that each held at any reading of the timelines.
    pub highest: Vec<Change<'a>>,
    /// What piled up over each run, where both have a report at exit.
    pub growth: Vec<Change<'a>>,
}

#[derive(Serialize)]
pub struct Moment<'a> {
    pub process: &'a Process,
    pub trigger: Trigger,
    pub seconds: f64,
    pub findings: &'a [Finding],
}

#[derive(Serialize)]
pub struct Total {
    pub memory: MemoryKind,
    pub device: Option<u32>,
    /// `peak`, `in_use`, `reserved` or `resident`.
    pub figure: &'static str,
    pub before_bytes: Option<u64>,
    pub after_bytes: Option<u64>,
}

/// One role in one part of the model.
#[derive(Serialize)]
pub struct ShareChange<'a> {
    pub device: u32,
    pub role: Role,
    /// `None` for what the role's other rows leave of it.
    pub part: Option<&'a str>,
    pub before_bytes: u64,
    pub after_bytes: u64,
    pub before_tensor: Option<&'a str>,
    pub after_tensor: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Kind<'a> {
    pub memory: MemoryKind,
    pub device: Option<u32>,
    pub op: Option<&'a str>,
    pub library: Option<&'a str>,
}

/// One site in one run.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub struct Holding<'a> {
    pub location: Option<&'a Frame>,
    pub bytes: u64,
    pub count: Option<u64>,
}

#[derive(PartialEq, Serialize)]
pub struct Change<'a> {
    #[serde(flatten)]
    pub kind: Kind<'a>,
    pub before: Option<Holding<'a>>,
    pub after: Option<Holding<'a>>,
    /// `None` where one report lists only its largest sites, and this is not among them.
    pub change_bytes: Option<i128>,
}

/// The sites of one run.
pub struct Table<'a> {
    pub(super) rows: Vec<(Kind<'a>, Holding<'a>)>,
    /// A site that is not in it held nothing, unless that is in host RAM.
    pub(super) is_complete: bool,
}
