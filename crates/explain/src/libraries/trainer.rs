//! The `Trainer` of transformers.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, reading, says};

const FILE: &str = "/transformers/trainer.py";

/// The folders in `transformers/models` whose loss Liger fuses. For another, its setting does nothing.
const LIGER_MODELS: [&str; 22] = [
    "llama",
    "llama4",
    "mllama",
    "mistral",
    "mixtral",
    "gemma",
    "gemma2",
    "gemma3",
    "qwen2",
    "qwen2_vl",
    "qwen2_5_vl",
    "qwen3",
    "qwen3_moe",
    "qwen3_vl",
    "phi3",
    "granite",
    "olmo2",
    "glm4",
    "gpt_oss",
    "llava",
    "paligemma",
    "smollm3",
];

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.is_under(FILE),
    readings: &[
        reading("per_device_train_batch_size", FILE, "self.args.per_device_train_batch_size"),
        reading("per_device_eval_batch_size", FILE, "self.args.per_device_eval_batch_size"),
        reading("gradient_accumulation_steps", FILE, "self.args.gradient_accumulation_steps"),
        reading("gradient_checkpointing", FILE, "self.args.gradient_checkpointing"),
        reading("activation_checkpointing", FILE, "self.args.activation_checkpointing"),
        reading("use_liger_kernel", FILE, "self.args.use_liger_kernel"),
        reading("bf16", FILE, "self.args.bf16"),
        reading("fp16", FILE, "self.args.fp16"),
        reading("optim", FILE, "self.args.optim._value_"),
        reading("is_fsdp_enabled", FILE, "self.is_fsdp_enabled"),
        reading("global_step", FILE, "self.state.global_step"),
    ],
    facts,
    words,
    ..Library::PLAIN
};

fn is_evaluating(job: &Job) -> bool {
    job.is_in(FILE, "evaluation_loop")
}

fn facts(job: &Job, facts: &mut Facts) {
    let settings = job.settings;
    let batch = if is_evaluating(job) { "per_device_eval_batch_size" } else { "per_device_train_batch_size" };
    facts.batch = settings.count(batch).or(facts.batch);
    facts.step = settings.number("global_step").map(|finished| finished as u64 + 1);
    facts.accumulates |= settings.count("gradient_accumulation_steps") > Some(1);
    facts.is_checkpointed |= settings.is_on("gradient_checkpointing") || settings.is_on("activation_checkpointing");
    facts.is_sharded |= settings.is_on("is_fsdp_enabled");
}

fn words(job: &Job, lever: Lever) -> Answer {
    let settings = job.settings;
    let optim = settings.text("optim").unwrap_or_default();
    // Release 5.23 renamed the checkpointing. By then FSDP took a flag.
    let is_new = settings.get("activation_checkpointing").is_some();
    let has_a_liger_model = || LIGER_MODELS.iter().any(|name| job.has_used(&format!("/transformers/models/{name}/")));
    match lever {
        Lever::Batch { cut, .. } => match (cut.to(), settings.count("gradient_accumulation_steps")) {
            (Some(to), _) if is_evaluating(job) => says(format!("set per_device_eval_batch_size={to}")),
            (None, _) if is_evaluating(job) => says(format!("divide per_device_eval_batch_size by {}", cut.parts)),
            (Some(to), Some(turns)) => says(format!(
                "set per_device_train_batch_size={to} with gradient_accumulation_steps={}",
                turns.saturating_mul(cut.turns())
            )),
            _ => says(format!(
                "divide per_device_train_batch_size by {}, and raise gradient_accumulation_steps",
                cut.parts
            )),
        },
        Lever::Checkpoint if settings.number("supports_gradient_checkpointing") == Some(0.0) => Answer::Never,
        Lever::Checkpoint if is_new => says("set activation_checkpointing=True (formerly gradient_checkpointing)"),
        Lever::Checkpoint => says("set gradient_checkpointing=True"),
        Lever::ChunkLoss if settings.is_on("use_liger_kernel") || !has_a_liger_model() => Answer::Never,
        Lever::ChunkLoss => says("set use_liger_kernel=True for a fused loss (pip install liger-kernel)"),
        Lever::Autocast if settings.is_on("bf16") || settings.is_on("fp16") => Answer::Never,
        Lever::Autocast => says(if job.has_bfloat16() { "set bf16=True" } else { "set fp16=True" }),
        Lever::FuseUpdate { .. } if optim == "adamw_torch" => says("set optim=\"adamw_torch_fused\""),
        Lever::EightBitOptimiser if optim.starts_with("adamw_torch") && !optim.ends_with("bit") => {
            says("set optim=\"adamw_bnb_8bit\" (pip install bitsandbytes)")
        }
        Lever::LeanOptimiser if optim != "adafactor" => says("set optim=\"adafactor\""),
        Lever::BucketView => says("set trainer.accelerator.ddp_handler.gradient_as_bucket_view = True before train()"),
        Lever::Shard { .. } if settings.is_on("is_fsdp_enabled") || job.has_used("/deepspeed/") => Answer::Pass,
        Lever::Shard { times } if is_new => says(format!("shard the model over {times} GPUs, with fsdp=True")),
        Lever::Shard { times } => {
            says(format!("shard the model over {times} GPUs, with fsdp=\"full_shard auto_wrap\""))
        }
        Lever::NoGrad { .. }
        | Lever::ZeroGrad
        | Lever::DataOnHost
        | Lever::FuseUpdate { .. }
        | Lever::LeanOptimiser => Answer::Never,
        _ => Answer::Pass,
    }
}
