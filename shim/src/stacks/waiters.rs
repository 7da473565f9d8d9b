//! The calls that are waiting for a framework.

use std::sync::Arc;

use whyoom_track::framework::Framework;
use whyoom_track::stack::Stack;

pub struct Waiter {
    pub(super) framework: Framework,
    pub(super) thread: u32,
    pub(super) call: u32,
    pub(super) spot: u64,
    /// Python frames alone.
    pub(super) stack: Arc<Stack>,
}

#[derive(Default)]
pub struct Calls {
    pub(super) waiters: Vec<Waiter>,
    pub(super) latest: u32,
}
