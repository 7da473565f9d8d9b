//! Lightning's `Trainer`, in the package `lightning` or `pytorch_lightning`.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, reading, says};

const FILE: &str = "/trainer/trainer.py";

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.is_under("/lightning/pytorch/trainer/") || job.is_under("/pytorch_lightning/trainer/"),
    readings: &[
        reading("precision", FILE, "self._accelerator_connector._precision_flag"),
        reading("accumulate_grad_batches", FILE, "self.accumulate_grad_batches"),
    ],
    facts,
    words,
    ..Library::PLAIN
};

fn facts(job: &Job, facts: &mut Facts) {
    facts.accumulates |= job.settings.count("accumulate_grad_batches") > Some(1);
}

fn words(job: &Job, lever: Lever) -> Answer {
    let precision = job.settings.text("precision").unwrap_or("32-true");
    let half = if job.has_bfloat16() { "bf16" } else { "16" };
    match lever {
        // Lightning refuses to accumulate for a module that steps its optimisers itself.
        Lever::Batch { cut, is_training: true } if job.is_under("/loops/optimization/automatic.py") => {
            let turns = job.settings.count("accumulate_grad_batches").unwrap_or(1).saturating_mul(cut.turns());
            says(format!("use a smaller batch of {}, with Trainer(accumulate_grad_batches={turns})", cut.words()))
        }
        Lever::Autocast if precision == "32-true" => says(format!("use Trainer(precision=\"{half}-mixed\")")),
        Lever::HalveWeights { .. } if !precision.ends_with("16-true") => {
            says(format!("use Trainer(precision=\"{half}-true\")"))
        }
        Lever::BucketView => says("use Trainer(strategy=DDPStrategy(gradient_as_bucket_view=True))"),
        Lever::Shard { .. } if job.has_used("/distributed/fsdp/") || job.has_used("/deepspeed/") => Answer::Pass,
        Lever::Shard { times } => says(format!(
            "shard the model, with Trainer(devices={times}, strategy=FSDPStrategy(auto_wrap_policy={{{}}}))",
            Some(job.blocks().join(", ")).filter(|classes| !classes.is_empty()).unwrap_or("Block".into())
        )),
        Lever::NoGrad { .. } | Lever::Autocast | Lever::HalveWeights { .. } => Answer::Never,
        _ => Answer::Pass,
    }
}
