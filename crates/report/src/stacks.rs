//! Stacks and their frames.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An index into `Report::stacks`.
pub type StackId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub stack: StackId,
    pub thread: u32,
    pub seconds: f64,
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
