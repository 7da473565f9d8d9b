//! What was in memory when a device had the most in use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::roles::Share;
use crate::sites::Site;
use crate::stacks::{Frame, StackId};

/// The first moment at which this process had the most in use on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Peak {
    pub device: u32,
    /// The device's `peak_in_use_bytes`.
    pub bytes: u64,
    pub seconds: f64,
    /// The calls of PyTorch's `backward()` that had begun by then.
    pub backward_passes: u64,
    /// The line of the allocation that reached the peak.
    pub location: Option<Frame>,
    pub op: Option<String>,
    pub stack: StackId,
    /// Largest first. They add up to `bytes`: of very many, the smallest stand together as one. None has a `tensor`.
    pub sites: Vec<Site>,
    /// The same memory by role and by part of the model, largest first.
    #[serde(default)]
    pub shares: Vec<Share>,
}
