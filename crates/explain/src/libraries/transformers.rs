//! A model of transformers, wherever it is run.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, reading, says};
use crate::setup::Value;

const MODELS: &str = "/transformers/models/";
const LOADER: &str = "/transformers/modeling_utils.py";

/// With no `target_modules`, PEFT refuses a model that is not in its table.
pub const LORA: &str = "LoraConfig(target_modules=\"all-linear\")";

pub const LIBRARY: Library = Library {
    is_in_use: |job| {
        job.has_used(MODELS) || job.has_used(LOADER) || job.is_under("/transformers/core_model_loading.py")
    },
    readings: &[
        reading("attn_implementation", MODELS, "self.config._attn_implementation_internal"),
        reading("_supports_sdpa", MODELS, "self._supports_sdpa"),
        reading("supports_gradient_checkpointing", MODELS, "self.supports_gradient_checkpointing"),
        reading("hf_quantizer", LOADER, "hf_quantizer"),
        reading("device_map", LOADER, "device_map"),
    ],
    facts,
    words,
    ..Library::PLAIN
};

fn is_spread(job: &Job) -> bool {
    matches!(job.settings.get("device_map"), Some(Value::Items(2..))) || job.has_used("/accelerate/hooks.py")
}

fn facts(job: &Job, facts: &mut Facts) {
    facts.changes_what_it_loads = job.settings.is_on("hf_quantizer") || is_spread(job);
    facts.has_fused_loss |= job.has_called("lce_forward");
}

fn words(job: &Job, lever: Lever) -> Answer {
    let settings = job.settings;
    let is_fused = settings.text("attn_implementation").is_some_and(|name| name != "eager");
    match lever {
        Lever::FuseAttention if is_fused || job.has_called("sdpa_attention_forward") => Answer::Never,
        Lever::FuseAttention if settings.number("_supports_sdpa") == Some(0.0) => Answer::Never,
        Lever::FuseAttention => says("load the model with attn_implementation=\"sdpa\""),
        Lever::Checkpoint if settings.number("supports_gradient_checkpointing") == Some(0.0) => Answer::Never,
        Lever::Checkpoint => says("call model.gradient_checkpointing_enable() and model.train()"),
        Lever::HalveWeights { .. } => says(format!("load the model with dtype={}{}", job.half(), job.with_inputs())),
        Lever::Adapters if job.has_used("/peft/") => Answer::Never,
        Lever::Adapters => says(format!("train LoRA adapters, with peft.get_peft_model(model, {LORA})")),
        Lever::Quantise if settings.is_on("hf_quantizer") => Answer::Never,
        Lever::Quantise => says("load the model with quantization_config=BitsAndBytesConfig(load_in_4bit=True)"),
        Lever::OffloadWeights if is_spread(job) => Answer::Never,
        Lever::OffloadWeights => {
            says("load the model with device_map=\"auto\", which keeps on the host what does not fit")
        }
        Lever::Length { to, .. } => says(format!("tokenise with truncation=True and max_length={to}")),
        _ => Answer::Pass,
    }
}
