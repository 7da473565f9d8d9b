//! What is known of a step when it fails.

use whyoom_track::ledger::DeviceSnapshot;

use super::ahead::Ahead;
use super::blocks::Blocks;
use crate::libraries::Facts;
use crate::roles::Sorted;
use crate::setup::Setup;

pub struct Seen<'s, 'a> {
    pub device: &'s DeviceSnapshot,
    pub sorted: &'s Sorted<'a>,
    pub setup: &'s Setup,
    pub facts: &'s Facts,
    pub blocks: &'s Blocks<'a>,
    pub ahead: &'s Ahead<'a>,
    /// A forward pass of this model has finished, and its backward pass has begun.
    pub has_fitted: bool,
}
