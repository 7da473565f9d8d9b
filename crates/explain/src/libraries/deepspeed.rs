//! DeepSpeed's engine.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, reading, says};

const FILE: &str = "/deepspeed/runtime/engine.py";

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.has_used(FILE),
    readings: &[
        reading("train_micro_batch_size_per_gpu", FILE, "self._config.train_micro_batch_size_per_gpu"),
        reading("deepspeed.gradient_accumulation_steps", FILE, "self._config.gradient_accumulation_steps"),
        reading("zero_optimization_stage", FILE, "self._config.zero_optimization_stage"),
        reading("offload_optimizer", FILE, "self._config.zero_config.offload_optimizer.device"),
    ],
    facts,
    words,
    own_fix,
};

fn facts(job: &Job, facts: &mut Facts) {
    facts.batch = job.settings.count("train_micro_batch_size_per_gpu");
    facts.hides_its_state = true;
    facts.is_sharded = job.settings.count("zero_optimization_stage") == Some(3);
}

/// It makes its master weights in `deepspeed.initialize`, before any step, so the batch plays no part.
fn own_fix(job: &Job) -> Option<String> {
    job.is_in(FILE, "_configure_optimizer").then_some(())?;
    let answers = [Lever::OffloadOptimiser, Lever::Shard { times: 4 }].map(|lever| words(job, lever));
    let clauses: Vec<String> = answers.into_iter().filter_map(Answer::into_words).collect();
    Some(format!("The optimiser's state does not fit, whatever the batch: {}.", clauses.join(". Or ")))
}

fn words(job: &Job, lever: Lever) -> Answer {
    let settings = job.settings;
    let stage = settings.count("zero_optimization_stage").unwrap_or(0);
    let is_offloaded = settings.text("offload_optimizer").is_some_and(|device| device != "none");
    match lever {
        Lever::Batch { cut, is_training: true } => {
            let turns =
                settings.count("deepspeed.gradient_accumulation_steps").unwrap_or(1).saturating_mul(cut.turns());
            cut.to().map_or(Answer::Pass, |to| {
                says(format!(
                    "set \"train_micro_batch_size_per_gpu\": {to} with \"gradient_accumulation_steps\": {turns}"
                ))
            })
        }
        Lever::OffloadOptimiser if !is_offloaded => {
            let stage = if stage == 0 { "\"stage\": 2 and " } else { "" };
            says(format!("put {stage}\"offload_optimizer\": {{\"device\": \"cpu\"}} in \"zero_optimization\""))
        }
        Lever::Shard { times } if stage == 3 => says(format!("run on {times} times as many GPUs")),
        Lever::Shard { times } => says(format!("put \"stage\": 3 in \"zero_optimization\", and run on {times} GPUs")),
        Lever::Autocast => {
            says(format!("set \"{}\": {{\"enabled\": true}}", if job.has_bfloat16() { "bf16" } else { "fp16" }))
        }
        Lever::OffloadOptimiser | Lever::FuseUpdate { .. } | Lever::LeanOptimiser | Lever::HalveWeights { .. } => {
            Answer::Never
        }
        _ => Answer::Pass,
    }
}
