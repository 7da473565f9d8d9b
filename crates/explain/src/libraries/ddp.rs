//! `DistributedDataParallel`.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Library, says};

const FILE: &str = "/torch/nn/parallel/distributed.py";

pub const LIBRARY: Library = Library { is_in_use: |job| job.has_used(FILE), words, ..Library::PLAIN };

fn words(_: &Job, lever: Lever) -> Answer {
    match lever {
        Lever::BucketView => says("give DistributedDataParallel gradient_as_bucket_view=True"),
        _ => Answer::Pass,
    }
}
