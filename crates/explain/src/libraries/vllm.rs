//! vLLM. It sizes its cache to fill the device, so the cure goes by what it was doing and not by what is largest.

use super::job::Job;
use super::library::{Library, reading};

const WORKER: &str = "/vllm/v1/worker/";

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.is_under("/vllm/"),
    readings: &[
        reading("gpu_memory_utilization", WORKER, "self.cache_config.gpu_memory_utilization"),
        reading("kv_cache_memory_bytes", WORKER, "self.cache_config.kv_cache_memory_bytes"),
        reading("max_model_len", WORKER, "self.model_config.max_model_len"),
        reading("quantization", WORKER, "self.model_config.quantization"),
        reading("enforce_eager", WORKER, "self.model_config.enforce_eager"),
        reading("max_num_seqs", WORKER, "self.scheduler_config.max_num_seqs"),
        reading("max_num_batched_tokens", WORKER, "self.scheduler_config.max_num_batched_tokens"),
        reading("tensor_parallel_size", WORKER, "self.parallel_config.tensor_parallel_size"),
    ],
    facts: |_, facts| facts.hides_its_state = true,
    own_fix: |job| Some(fix(job)),
    ..Library::PLAIN
};

fn fix(job: &Job) -> String {
    let (settings, is_in) = (job.settings, |function| job.is_in("/vllm/", function));
    let halve =
        |name| settings.count(name).map_or(format!("a lower {name}"), |now| format!("{name}={}", now.div_ceil(2)));
    let smaller_cache = || match settings.number("gpu_memory_utilization") {
        _ if settings.is_on("kv_cache_memory_bytes") => "a lower kv_cache_memory_bytes".into(),
        now => format!("gpu_memory_utilization={:.2}", now.map_or(0.85, |now| now * 0.9)),
    };
    if is_in("load_model") {
        let gpus = 2 * settings.count("tensor_parallel_size").unwrap_or(1);
        let quantise = if settings.is_on("quantization") { "" } else { " Or set quantization=\"fp8\"." };
        format!(
            "The weights do not fit, so no limit on the cache will help. Set tensor_parallel_size={gpus}.{quantise}"
        )
    } else if (is_in("capture_model") || is_in("profile_cudagraph_memory")) && !settings.is_on("enforce_eager") {
        format!("Set enforce_eager=True, which captures no CUDA graphs. Or set {}.", halve("max_num_seqs"))
    } else if is_in("_dummy_sampler_run") {
        format!("Set {}, since the sampler is tried on that many sequences at once.", halve("max_num_seqs"))
    } else if is_in("profile_run") {
        let (tokens, length) = (halve("max_num_batched_tokens"), halve("max_model_len"));
        format!("Set {tokens}, which is the size of this trial run. Without chunked prefill, set {length} too.")
    } else {
        format!("Set {}, so that the KV cache leaves more room. Or set {}.", smaller_cache(), halve("max_num_seqs"))
    }
}
