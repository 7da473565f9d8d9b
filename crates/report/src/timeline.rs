//! Memory over time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kinds::MemoryKind;
use crate::roles::Role;
use crate::stacks::{Frame, StackId};

/// Readings of one device, or of this process's host RAM. Each list has a value for each reading, oldest first. The last
/// reading is the report's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    /// `device` or `host`.
    pub memory: MemoryKind,
    pub device: Option<u32>,
    pub seconds: Vec<f64>,
    /// In use on the device, or resident on the host. What the sites leave of it belongs to others.
    pub total_bytes: Vec<u64>,
    /// The highest total since the reading before.
    pub peak_bytes: Vec<u64>,
    /// The few that held most, largest first.
    pub sites: Vec<Band>,
    /// On a device, each role that ever held anything. They add up to the totals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<RoleBand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoleBand {
    pub role: Role,
    pub bytes: Vec<u64>,
}

/// What one site held. It is 0 at a reading where the site was not among the largest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Band {
    pub location: Option<Frame>,
    pub op: Option<String>,
    /// One of its stacks.
    #[serde(default)]
    pub stack: StackId,
    pub bytes: Vec<u64>,
}

impl Timeline {
    pub(super) fn is_even(&self) -> bool {
        let lists = self.sites.iter().map(|band| &band.bytes).chain([&self.total_bytes, &self.peak_bytes]);
        let lists = lists.chain(self.roles.iter().map(|band| &band.bytes));
        lists.map(Vec::len).all(|length| length == self.seconds.len())
    }
}
