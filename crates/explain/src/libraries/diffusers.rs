//! The pipelines and the models of diffusers.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Library, reading, says};

const AUTOENCODERS: &str = "/diffusers/models/autoencoders/";
const PIPELINES: &str = "/diffusers/pipelines/";

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.is_under("/diffusers/"),
    readings: &[
        reading("use_slicing", AUTOENCODERS, "self.use_slicing"),
        reading("use_tiling", AUTOENCODERS, "self.use_tiling"),
        reading("_offload_gpu_id", PIPELINES, "self._offload_gpu_id"),
        reading("_all_hooks", PIPELINES, "self._all_hooks"),
    ],
    words,
    ..Library::PLAIN
};

fn words(job: &Job, lever: Lever) -> Answer {
    let (settings, is_in_a_pipeline) = (job.settings, job.is_under(PIPELINES));
    let vae = if is_in_a_pipeline { "pipe.vae" } else { "vae" };
    // An autoencoder that lacks the attribute cannot do it.
    let is_off = |name| settings.number(name) == Some(0.0);
    let is_offloaded = settings.get("_offload_gpu_id").is_some();
    match lever {
        Lever::Slice { .. } if is_off("use_slicing") => says(format!("call {vae}.enable_slicing()")),
        Lever::Tile if is_off("use_tiling") => says(format!("call {vae}.enable_tiling()")),
        // Slicing does the same with no change to the job's loop.
        Lever::Batch { is_training: false, .. } if settings.get("use_slicing").is_some() => Answer::Never,
        // Guidance doubles the batch that the model sees.
        Lever::Batch { cut, .. } if is_in_a_pipeline && cut.to() < Some(2) => Answer::Never,
        Lever::Batch { cut, .. } if is_in_a_pipeline => {
            says(format!("divide the batch of prompts, or num_images_per_prompt, by {}", cut.parts))
        }
        Lever::OffloadIdle if is_in_a_pipeline && !is_offloaded => {
            says("call pipe.enable_model_cpu_offload() in place of pipe.to(\"cuda\")")
        }
        Lever::OffloadWeights if is_in_a_pipeline && (!is_offloaded || settings.is_on("_all_hooks")) => {
            says("call pipe.enable_sequential_cpu_offload() in place of pipe.to(\"cuda\")")
        }
        Lever::HalveWeights { .. } if is_in_a_pipeline => {
            says(format!("load the pipeline with torch_dtype={}", job.half()))
        }
        Lever::Checkpoint => says("call enable_gradient_checkpointing() on the model"),
        Lever::FuseAttention if job.has_called("get_attention_scores") => {
            says("call set_attn_processor(AttnProcessor2_0()) on the model")
        }
        Lever::FuseAttention | Lever::OffloadWeights | Lever::Quantise | Lever::Adapters => Answer::Never,
        _ => Answer::Pass,
    }
}
