//! The frames of libraries that only pass a call on. In a model they are most of each stack.

use whyoom_report::Frame;
use whyoom_track::frames::is_python_library;

/// What decorators call the function that they put round another, without its leading underscores.
const FUNCTIONS: [&str; 13] = [
    "call_impl",
    "wrapped_call_impl",
    "inner",
    "fn",
    "wrap",
    "wrapper",
    "wrapped",
    "wrapped_fn",
    "wrapped_func",
    "wrapped_forward",
    "new_forward",
    "use_grad",
    "error_handler",
];

/// Checkpointing, autocast and other contexts, the way into compiled code, and the start of a thread.
const FILES: [&str; 10] = [
    "/torch/utils/checkpoint.py",
    "/torch/utils/_contextlib.py",
    "/torch/amp/autocast_mode.py",
    "/torch/_compile.py",
    "/torch/_dynamo/eval_frame.py",
    "/torch/_ops.py",
    "/torch/_jit_internal.py",
    "/checkpoint_wrapper.py",
    "/threading.py",
    "/concurrent/futures/thread.py",
];

/// The end of a file's path, and a function in it whose name is too common to tell by itself.
const IN_FILES: [(&str, &str); 5] = [
    ("/torch/autograd/function.py", "apply"),
    ("/torch/autograd/graph.py", "_engine_run_backward"),
    ("/transformers/modeling_layers.py", "__call__"),
    ("/accelerate/utils/operations.py", "__call__"),
    ("/accelerate/utils/operations.py", "forward"),
];

pub fn is_wrapper(frame: &Frame) -> bool {
    let (Some(file), Some(function), None) = (&frame.file, &frame.function, &frame.module) else { return false };
    let name = function.rsplit('.').next().unwrap_or(function);
    let is_named_so = FUNCTIONS.contains(&name.trim_start_matches('_'))
        || name.starts_with("decorate_")
        || name.ends_with("_wrapper");
    let is_placed_so = FILES.iter().any(|end| file.ends_with(end))
        || IN_FILES.iter().any(|&(end, function)| file.ends_with(end) && name == function);
    is_python_library(file) && (is_named_so || is_placed_so)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_folded(file: &str, function: &str) -> bool {
        is_wrapper(&Frame { file: Some(file.into()), function: Some(function.into()), ..Frame::default() })
    }

    #[test]
    fn only_a_librarys_frames_are_wrappers() {
        for (file, function) in [
            ("torch/nn/modules/module.py", "Module._call_impl.<locals>.inner"),
            ("torch/utils/_contextlib.py", "decorate_context"),
            ("torch/utils/checkpoint.py", "CheckpointFunction.forward"),
            ("transformers/modeling_layers.py", "GradientCheckpointingLayer.__call__"),
        ] {
            assert!(is_folded(&format!("/env/site-packages/{file}"), function), "{function}");
            assert!(!is_folded(&format!("/job/{file}"), function), "{function}");
        }
    }

    #[test]
    fn a_librarys_own_work_is_not_folded() {
        assert!(!is_folded("/env/site-packages/transformers/trainer.py", "Trainer._inner_training_loop"));
        assert!(!is_folded("/env/site-packages/diffusers/pipeline_flux.py", "FluxPipeline.__call__"));
        assert!(!is_folded("/env/site-packages/torch/nn/modules/linear.py", "Linear.forward"));
    }
}
