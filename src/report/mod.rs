//! The report. Every output is drawn from this, and docs/reports.md describes its JSON.
//!
//! A figure that was not observed is `None`. Stored reports must open in every later release, so a new field needs
//! `#[serde(default)]`.

mod accounts;
mod build;
mod files;
mod find;
mod findings;
mod host;
mod limits;
mod load;
mod loops;
mod pools;
mod sites;
mod sketch;
mod source;
mod stacks;
mod timeline;

use std::borrow::Cow;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::{Memory, PoolKind};
pub use accounts::{DeviceProbe, ProcessProbe};
pub use build::{Failure, Observations, Occasion, build};
pub use files::{load_all, load_each, restore_chunks};
pub use find::find;
pub use findings::{Finding, Rise, Split};
pub use host::{Climb, Ending, Host, Limit, LimitSource, Member, Reason, Source, Space};
pub use load::{LoadError, load, read_within_limits};
pub use loops::{Loop, Pile};
pub use sketch::{Refusal, Sketch, Sketcher};
pub use timeline::{Band, Timeline};

pub const SCHEMA: u32 = 1;

/// Of what can be read, and so of every report that was ever written. The comments in these files are its descriptions.
pub fn json_schema() -> String {
    let mut schema = schemars::schema_for!(Report);
    schema.insert("title".into(), format!("whyoom report, schema {SCHEMA}").into());
    serde_json::to_string_pretty(&schema).expect("a schema is JSON") + "\n"
}

/// An index into `Report::stacks`.
pub type StackId = usize;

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
    pub growth: Option<Growth>,
    pub watermark_bytes: Option<u64>,
    pub findings: Vec<Finding>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemoryKind {
    #[default]
    Device,
    Pinned,
    Managed,
    Pageable,
    /// The heap, as it is sampled.
    Host,
}

impl MemoryKind {
    fn of(memory: Memory) -> MemoryKind {
        match memory {
            Memory::Device(_) => MemoryKind::Device,
            Memory::Pinned => MemoryKind::Pinned,
            Memory::Managed => MemoryKind::Managed,
            Memory::Pageable => MemoryKind::Pageable,
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    /// From one call of `backward()` to the next.
    Backward,
    /// From one allocation at a recurring site to the next.
    Site,
    /// Host memory rises by the clock.
    Second,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub total_bytes: Option<u64>,
    /// The most that was in use at once, in chunks and in regions outside pools.
    pub peak_in_use_bytes: u64,
    pub ledger: Accounts,
    pub pools: Vec<Pool>,
}

/// Where a device's memory is. The byte counts add up to its total.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Accounts {
    pub live_chunk_bytes: u64,
    pub cached_bytes: u64,
    pub outside_pools: Vec<LibraryShare>,
    /// `None` where NVML does not say.
    pub other_processes: Option<Vec<OtherProcess>>,
    /// In use, and none of the above: contexts, code, rounding. Negative where the others overlap or have moved.
    pub unattributed_bytes: Option<i64>,
    /// The part of that which NVML gives to no process that it lists. It leaves out those of other containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
}

impl Accounts {
    /// What is left of the unattributed once the unlisted is shown by itself.
    pub fn rest(&self) -> Option<i64> {
        Some(self.unattributed_bytes?.saturating_sub_unsigned(self.unlisted_bytes.unwrap_or(0)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LibraryShare {
    pub library: String,
    pub bytes: u64,
    pub regions: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OtherProcess {
    pub pid: u32,
    pub command: Option<String>,
    pub bytes: Option<u64>,
    /// NVML's ids are from another namespace, so this process was told from the others by its size.
    pub likely: bool,
    /// Its rank, if it is part of the same job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sibling_rank: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    pub name: String,
    #[serde(default)]
    pub memory: MemoryKind,
    /// The driver chooses where chunks go, so there are no regions and no free chunks to show.
    pub is_async: bool,
    pub limit_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub in_use_bytes: u64,
    pub largest_free_chunk_bytes: Option<u64>,
    /// (free - largest free chunk) / free
    pub fragmentation: Option<f64>,
    pub max_in_use_bytes: u64,
    pub num_allocs: u64,
    pub max_alloc_bytes: u64,
    pub failed_driver_calls: u64,
    pub regions: Vec<Region>,
    /// In use and free, by address.
    pub chunks: Vec<Chunk>,
}

impl Pool {
    pub fn is_unpooled(&self) -> bool {
        self.name == pools::name(PoolKind::Unpooled)
    }

    pub fn cached_bytes(&self) -> Option<u64> {
        self.reserved_bytes.map(|reserved| reserved.saturating_sub(self.in_use_bytes))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Region {
    pub address: Option<u64>,
    pub bytes: u64,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    /// `None` for an array, or for physical memory that is not mapped.
    pub address: Option<u64>,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_bytes: Option<u64>,
    /// An index into the pool's regions.
    pub region: Option<usize>,
    /// `None` for a free chunk.
    pub origin: Option<Origin>,
    /// Of the tensor that it was made for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<Cow<'static, str>>,
    /// A live autograd node has saved it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub saved_for_backward: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub stack: StackId,
    pub thread: u32,
    pub seconds: f64,
}

/// What one line of the job, or one op under it, holds in one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub location: Option<Frame>,
    pub op: Option<String>,
    /// The library that took regions outside any pool under this line, such as cuBLAS for its handle.
    pub library: Option<String>,
    pub memory: MemoryKind,
    pub device: Option<u32>,
    pub bytes: u64,
    pub count: u64,
    /// `None` unless it is rising.
    #[serde(default)]
    pub bytes_per_step: Option<u64>,
    /// Such as `float32[512, 1000]`, where all its chunks have the same.
    #[serde(default)]
    pub tensor: Option<String>,
    /// For host memory, whose `bytes` and `count` are estimates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// For host and pinned memory that is rising.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub climb: Option<Climb>,
    /// Largest first. A report with `host` has only a few of them.
    pub stacks: Vec<StackShare>,
}

impl Site {
    fn is_same_place(&self, other: &Site) -> bool {
        (self.memory, self.device, &self.op) == (other.memory, other.device, &other.op)
            && self.location.as_ref().map(Frame::line_key) == other.location.as_ref().map(Frame::line_key)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StackShare {
    pub stack: StackId,
    pub bytes: u64,
    pub count: u64,
}

/// Frames are indexes into `Report::frames`, innermost first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stack {
    /// The innermost frame of the job's own code, or the nearest thing to it.
    pub location: Option<usize>,
    pub op: Option<String>,
    /// The innermost module that is not CUDA's own.
    pub library: Option<String>,
    pub python: Vec<usize>,
    pub native: Vec<usize>,
    /// `native` is that of the first allocation under these Python frames.
    pub native_is_sample: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

impl Frame {
    /// Equal for frames on one line. One native line may make several calls, each at its own offset.
    pub fn line_key(&self) -> impl Ord + '_ {
        (&self.file, self.line, &self.function, &self.module, self.offset.filter(|_| self.line.is_none()))
    }
}
