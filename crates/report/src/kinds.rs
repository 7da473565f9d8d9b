//! Kinds of memory and of step, which several parts of a report name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
