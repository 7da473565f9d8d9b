//! TRL's trainers, which are built on that of transformers.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, reading, says};
use super::transformers::LORA;

const TRAINERS: &str = "/trl/trainer/";

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.has_used(TRAINERS),
    readings: &[
        reading("trl.max_length", "/transformers/trainer.py", "self.args.max_length"),
        reading("loss_type", "/transformers/trainer.py", "self.args.loss_type"),
    ],
    facts,
    words,
    ..Library::PLAIN
};

/// In later releases every loss is chunked, whatever it is called.
fn is_chunked(job: &Job) -> bool {
    job.settings.text("loss_type") == Some("chunked_nll") || job.has_called("_fused_forward")
}

fn facts(job: &Job, facts: &mut Facts) {
    facts.has_fused_loss |= is_chunked(job);
}

fn words(job: &Job, lever: Lever) -> Answer {
    match lever {
        Lever::ChunkLoss if is_chunked(job) => Answer::Never,
        Lever::Adapters if !job.has_used("/peft/") => says(format!("train LoRA adapters, with peft_config={LORA}")),
        Lever::Length { to, .. } if job.settings.get("trl.max_length").is_some() => {
            says(format!("set max_length={to} in the trainer's config"))
        }
        _ => Answer::Pass,
    }
}
