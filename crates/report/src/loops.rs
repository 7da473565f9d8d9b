//! What grew over the whole run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stacks::Frame;

/// The job's steps on one device, and what piled up over them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loop {
    pub device: u32,
    /// The backward passes, or with none the most times that one spot of the job came round to allocate.
    pub steps: u64,
    /// Largest first.
    pub piles: Vec<Pile>,
}

impl Loop {
    pub fn growth_bytes(&self) -> u64 {
        self.piles.iter().map(|pile| pile.bytes).fold(0, u64::saturating_add)
    }
}

/// What one site gained from step to step. It may have been freed since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pile {
    pub location: Option<Frame>,
    pub op: Option<String>,
    pub bytes: u64,
    /// The chunks that it had at its highest.
    pub count: u64,
}
