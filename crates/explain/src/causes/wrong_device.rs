//! Other ranks of the same job hold memory on this rank's device.

use whyoom_report::units::Bytes;
use whyoom_report::words::counted;
use whyoom_report::{Cause, Finding};

use super::case::Case;
use super::other_process::culprits;

const CAUSE: Cause = Cause::WrongDevice;

pub fn find(case: &Case) -> Option<Finding> {
    let (siblings, bytes) = culprits(case, |process| process.sibling_rank.is_some())?;
    let evidence = format!(
        "GPU {} also has {} of this job on it, with {}. The largest is rank {}, pid {}.",
        case.device.index,
        counted(siblings.len() as u64, "other rank"),
        Bytes(bytes),
        siblings[0].sibling_rank?,
        siblings[0].pid,
    );
    Some(case.at_request(CAUSE, bytes, evidence, fix(case.uses_pytorch()).into()))
}

pub fn fix(uses_pytorch: bool) -> &'static str {
    match uses_pytorch {
        true => {
            "In every rank, call torch.cuda.set_device(local_rank) before anything touches CUDA, and load checkpoints \
                 with map_location=\"cpu\"."
        }
        false => {
            "In every rank, call cudaSetDevice(local_rank) before anything else, or give each its own \
                  CUDA_VISIBLE_DEVICES."
        }
    }
}
