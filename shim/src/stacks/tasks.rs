//! The calls of `backward()`, whose frames belong below those of the threads that work for them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use whyoom_track::stack::Stack;

use super::backward::Op;
use crate::base::threads::thread_id;

const MOST_TASKS: usize = 256;

/// Counts the calls, those of a forked child too.
static BEGUN: AtomicU64 = AtomicU64::new(0);

struct Task {
    address: usize,
    thread: u32,
    keeps_graph: bool,
    /// The Python frames of the call, with `inherited` below them.
    caller: Arc<Stack>,
    /// The frames of the call that the calling thread was itself working for.
    inherited: Option<Arc<Stack>>,
}

/// The one that was last used is at the end. No hook sees one end.
#[derive(Default)]
pub struct Tasks(Vec<Task>);

/// What `Tasks::inherited` gives for an op stays the same for as long as this does.
#[inline(always)]
pub fn begun() -> u64 {
    BEGUN.load(Acquire)
}

impl Tasks {
    /// `running` is the op in which the calling thread makes the call.
    pub fn begin(&mut self, address: usize, keeps_graph: bool, caller: Arc<Stack>, running: Option<Op>) {
        let inherited = self.inherited(running).cloned();
        self.0.retain(|task| task.address != address);
        if self.0.len() == MOST_TASKS {
            self.0.remove(0);
        }
        self.0.push(Task { address, thread: thread_id(), keeps_graph, caller, inherited });
        BEGUN.fetch_add(1, Release);
    }

    pub fn keeps_graph(&self, address: usize) -> bool {
        self.0.iter().rfind(|task| task.address == address).is_some_and(|task| task.keeps_graph)
    }

    pub fn any_keeps_graph(&self) -> bool {
        self.0.iter().any(|task| task.keeps_graph)
    }

    /// The frames that belong below the thread's own while it runs `op`.
    pub fn inherited(&mut self, op: Option<Op>) -> Option<&Arc<Stack>> {
        let address = op?.task;
        let index = self.0.iter().rposition(|task| task.address == address)?;
        self.0[index..].rotate_left(1);
        let task = self.0.last()?;
        if task.thread == thread_id() { task.inherited.as_ref() } else { Some(&task.caller) }
    }
}
