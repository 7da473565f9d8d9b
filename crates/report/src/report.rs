//! The report, from which every output is drawn. docs/reports.md describes its JSON.
//!
//! A figure that was not observed is `None`. Stored reports must open in every later release, so a new field needs
//! `#[serde(default)]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::devices::{Chunk, Device, Pool};
use crate::findings::{Excused, Finding};
use crate::host::Host;
use crate::kinds::{MemoryKind, StepKind};
use crate::loops::Loop;
use crate::peaks::Peak;
use crate::sites::Site;
use crate::stacks::{Frame, Stack, StackId};
use crate::step::Step;
use crate::timeline::Timeline;

pub const SCHEMA: u32 = 1;

/// Of what can be read, and so of every report that was ever written. The comments in these files are its descriptions.
pub fn json_schema() -> String {
    let mut schema = schemars::schema_for!(Report);
    schema.insert("title".into(), format!("whyoom report, schema {SCHEMA}").into());
    serde_json::to_string_pretty(&schema).expect("a schema is JSON") + "\n"
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    #[schemars(extend("const" = SCHEMA))]
    pub schema: u32,
    /// The release of whyoom that wrote it.
    pub version: String,
    pub trigger: Trigger,
    pub unix_time_ms: u64,
    /// Since the process started, as are all `seconds` below.
    pub seconds: f64,
    pub process: Process,
    /// The device that the trigger concerns.
    pub device: Option<u32>,
    pub request: Option<Request>,
    /// For an OOM in PyTorch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    pub growth: Option<Growth>,
    pub watermark_bytes: Option<u64>,
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excused: Vec<Excused>,
    /// What could not be seen, and why.
    pub notes: Vec<String>,
    /// With the triggers `host`, `killed` and `running`. Their devices and pools then have totals, and no regions or chunks.
    #[serde(default)]
    pub host: Option<Host>,
    pub devices: Vec<Device>,
    pub pinned: Vec<Chunk>,
    pub managed: Vec<Chunk>,
    /// The frameworks' pools of pinned, managed and pageable memory.
    #[serde(default)]
    pub off_device_pools: Vec<Pool>,
    /// With the trigger `exit`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loops: Vec<Loop>,
    /// Largest first.
    pub sites: Vec<Site>,
    /// One for each device on which anything was ever in use. A report with `host` has none.
    #[serde(default)]
    pub peaks: Vec<Peak>,
    #[serde(default)]
    pub timelines: Vec<Timeline>,
    pub stacks: Vec<Stack>,
    pub frames: Vec<Frame>,
    /// Where it was read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trigger {
    Oom,
    Growth,
    Watermark,
    Signal,
    Exit,
    Host,
    Killed,
    /// The state of a process that has not ended. It is never written as a report.
    Running,
}

impl Trigger {
    pub const WRITTEN: [Trigger; 7] =
        [Self::Oom, Self::Growth, Self::Watermark, Self::Signal, Self::Exit, Self::Host, Self::Killed];

    pub fn name(self) -> &'static str {
        match self {
            Trigger::Oom => "oom",
            Trigger::Growth => "growth",
            Trigger::Watermark => "watermark",
            Trigger::Signal => "signal",
            Trigger::Exit => "exit",
            Trigger::Host => "host",
            Trigger::Killed => "killed",
            Trigger::Running => "running",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// A hash of the name that its launcher gave the job, to tell apart jobs that share a folder.
    #[serde(default)]
    pub job: Option<String>,
    pub command: Vec<String>,
}

/// The request that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub bytes: Option<u64>,
    pub device: Option<u32>,
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<String>,
    pub memory: MemoryKind,
    /// The call that failed, where the verdict is not a pool's.
    pub call: Option<String>,
    pub pool: Option<String>,
    /// The framework's own words, where they say what the other fields cannot.
    pub message: Option<String>,
    /// How often this stack has failed with this size.
    pub count: u64,
    pub thread: u32,
    pub location: Option<Frame>,
    pub stack: StackId,
    /// `None` until the process ends, and after that if it cannot be told.
    #[serde(default)]
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Caught,
    Fatal,
}

/// The memory that survives from step to step, before the growth and now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Growth {
    pub from_bytes: u64,
    pub to_bytes: u64,
    pub steps: u64,
    pub step_kind: StepKind,
}

impl Report {
    pub fn peak_of(&self, device: u32) -> Option<&Peak> {
        self.peaks.iter().find(|peak| peak.device == device)
    }

    /// The peaks that are worth showing beside the live sites. The other triggers come at an allocation, when the live sites
    /// are what matters.
    pub fn past_peaks(&self) -> &[Peak] {
        if matches!(self.trigger, Trigger::Exit | Trigger::Signal | Trigger::Running) { &self.peaks } else { &[] }
    }

    /// The highest peak of a report at exit. A job has freed most of its memory by then, so this says more than the live sites.
    pub fn leading_peak(&self) -> Option<&Peak> {
        self.peaks.iter().rev().max_by_key(|peak| peak.bytes).filter(|_| self.trigger == Trigger::Exit)
    }

    /// Chunks are nearly all of a large report. A report on host RAM has none.
    pub fn drop_chunks(&mut self) {
        for pool in self.devices.iter_mut().flat_map(|device| &mut device.pools).chain(&mut self.off_device_pools) {
            (pool.chunks, pool.regions) = Default::default();
        }
    }
}
