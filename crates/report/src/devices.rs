//! A device, its ledger and its pools.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kinds::MemoryKind;
use crate::roles::Share;
use crate::stacks::Origin;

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
    /// What is in use, by role and by part of the model, largest first. A report with `host` has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
}

impl Device {
    /// In all its pools.
    pub fn in_use_bytes(&self) -> u64 {
        self.pools.iter().map(|pool| pool.in_use_bytes).fold(0, u64::saturating_add)
    }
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
    /// The name under which the regions outside any pool are listed.
    pub const UNPOOLED: &str = "unpooled";

    pub fn is_unpooled(&self) -> bool {
        self.name == Pool::UNPOOLED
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
    /// The shape of the tensor that the chunk was made for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<Cow<'static, str>>,
    /// A live autograd node has saved it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub saved_for_backward: bool,
}
