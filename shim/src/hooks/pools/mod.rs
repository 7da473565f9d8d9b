//! What the hooks on the pools of TensorFlow, JAX and CuPy share.

pub mod allocators;
pub mod scope;
pub mod verdicts;
pub mod waiting;

use std::collections::BTreeSet;

use whyoom_track::framework::Framework;
use whyoom_track::ledger::Snapshot;

use crate::watch::{self, Part};

pub struct Pools;

impl Part for Pools {
    fn on_jump(&self) {
        scope::leave_all();
    }

    fn is_opaque(&self, framework: Framework) -> bool {
        allocators::ALLOCATORS.own().doubted() == Some(framework)
    }

    fn notes(&self, snapshot: &Snapshot) -> Vec<String> {
        let regions = snapshot.devices.values().flat_map(|device| &device.unpooled);
        let owners: BTreeSet<Framework> = regions
            .filter_map(|(_, region)| region.pool.framework().or_else(|| region.origin.stack.framework()))
            .collect();
        let note = |owner: Framework| {
            let title = owner.title();
            format!("The pool of this {title} is not one that whyoom can see into, so its regions are shown whole.")
        };
        owners.into_iter().filter(|&owner| watch::is_opaque(owner)).map(note).collect()
    }

    fn on_uncaught_exception(&self, words: &str) {
        if GPU_SIGNS.iter().any(|sign| words.contains(sign)) {
            watch::observe_if_started(|watch| {
                if let Some((failure, moment)) = verdicts::VERDICTS.own().take_held_back() {
                    watch.report_late(failure, moment);
                }
                watch::on_uncaught_oom(watch);
            });
        }
    }
}

const GPU_SIGNS: [&str; 8] = [
    "ResourceExhaustedError",
    "OutOfMemoryError",
    "out of memory",
    "Allocation on device",
    "unable to find an engine",
    "ALLOC_FAILED",
    "Out of memory",
    "RESOURCE_EXHAUSTED: Failed to allocate",
];
