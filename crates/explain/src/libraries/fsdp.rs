//! PyTorch's FSDP, in both its versions.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, says};

pub const LIBRARY: Library =
    Library { is_in_use: |job| job.has_used("/distributed/fsdp/"), facts, words, ..Library::PLAIN };

fn facts(_: &Job, facts: &mut Facts) {
    facts.is_sharded = true;
}

/// An optimiser that is offloaded already has no state on the device, so that lever saves nothing and is not asked for.
fn words(job: &Job, lever: Lever) -> Answer {
    match lever {
        Lever::Shard { times } => says(format!("shard the model over {times} times as many GPUs")),
        Lever::OffloadOptimiser if job.is_under("/transformers/trainer.py") => {
            says("add \"cpu_offload\": True to fsdp_config")
        }
        Lever::OffloadOptimiser if job.has_used("/_fully_shard/") => {
            says("give fully_shard offload_policy=CPUOffloadPolicy()")
        }
        Lever::OffloadOptimiser => says("give FSDP cpu_offload=CPUOffload(offload_params=True)"),
        _ => Answer::Pass,
    }
}
