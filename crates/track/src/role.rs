//! What a tensor is for, as far as its stack and its shape tell. A report adds what it knows of each chunk.

use whyoom_report::Role;

use crate::frames::{Code, Maker, PythonFrame, is_python_library};
use crate::framework::MODULE_CALL;
use crate::shape::Shape;

const LOSSES: [&str; 4] = ["cross_entropy", "nll_loss", "log_softmax", "kl_div"];
const LOSS_OPS: [&str; 2] = ["NllLoss", "LogSoftmaxBackward"];
const SCORE_OPS: [&str; 3] = ["SoftmaxBackward", "BmmBackward", "SafeSoftmaxBackward"];
/// The classes of transformers that apply the output layer themselves.
const LANGUAGE_MODELS: [&str; 3] = ["ForCausalLM.forward", "LMHeadModel.forward", "ForConditionalGeneration.forward"];
/// Their modules wrap a layer, and are no part of the model.
const WRAPPERS: [&str; 7] = [
    "/torch/",
    "/kernels/",
    "/peft/",
    "/bitsandbytes/",
    "/accelerate/",
    "/transformers/activations.py",
    "/pytorch_utils.py",
];
/// A square up to this size may be a query whose length happens to be the size of a head.
const LARGEST_HEAD: u64 = 256;

/// What a stack says of the tensors that it makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Purpose {
    role: Role,
    /// It does attention's own arithmetic, and not a layer's.
    is_attention: bool,
}

impl Purpose {
    pub fn of(python: &[PythonFrame], op: Option<&str>, maker: Maker) -> Purpose {
        let codes = || python.iter().map(|frame| &*frame.code);
        let in_libraries = || codes().take_while(|code| is_python_library(&code.file));
        let runs_a_model = maker == Maker::Model || (maker == Maker::Backward && is_recomputing(python));
        let op = op.filter(|_| !runs_a_model).unwrap_or_default();
        let (innermost, caller) = (op_caller(python), codes().find(|code| !is_wrapper(code)));
        let is_in = |file| innermost.is_some_and(|code| code.file.ends_with(file));
        let is_logits = LOSS_OPS.iter().any(|name| op.starts_with(name))
            || innermost.is_some_and(|code| is_functional(code) && LOSSES.contains(&&code.function[..]))
            || is_in("/transformers/loss/loss_utils.py")
            || caller.is_some_and(|code| runs_a_model && is_output_layer(code, innermost));
        let role = in_libraries().find_map(in_sharding).unwrap_or(match maker {
            _ if in_libraries().any(makes_a_cache) => Role::KvCache,
            _ if op.is_empty() && is_in("/torch/nn/parallel/distributed.py") => Role::Buckets,
            Maker::Weights => Role::Weights,
            Maker::Optimiser if innermost.is_some_and(is_update) => Role::Workspace,
            Maker::Optimiser => Role::Optimiser,
            _ if is_logits => Role::Logits,
            _ if runs_a_model => Role::Activations,
            Maker::Backward => Role::Gradients,
            _ => Role::Other,
        });
        let is_in_a_layer = innermost.is_some_and(|code| code.file.contains("/torch/nn/modules/"));
        let is_attention = match role {
            Role::Gradients => SCORE_OPS.iter().any(|name| op.starts_with(name)),
            Role::Activations | Role::Other => !is_in_a_layer && innermost.into_iter().chain(caller).any(attends),
            _ => false,
        };
        Purpose { role, is_attention }
    }

    pub fn role(self, shape: Option<Shape>) -> Role {
        if self.is_attention && shape.is_some_and(is_square) { Role::AttentionScores } else { self.role }
    }
}

/// How much of what backward passes have made must be the gradients of activations, which a stack cannot tell from those
/// of weights.
pub fn beyond_the_weights(gradients: u64, weights: u64) -> u64 {
    if weights == 0 { 0 } else { gradients.saturating_sub(weights) }
}

/// A batch of matrices that have one long side twice. With one for all the heads, it is a mask.
pub fn is_square(shape: Shape) -> bool {
    let sizes: smallvec::SmallVec<[u64; 8]> = shape.sizes().collect();
    matches!(sizes[..], [_, .., rows, columns] if rows == columns && rows > LARGEST_HEAD)
        && !matches!(sizes[..], [_, 1, _, _])
}

pub fn op_caller(python: &[PythonFrame]) -> Option<&Code> {
    op_frame(python).map(|frame| &*frame.code)
}

/// The frame that called the op. The call takes a detour under `torch.set_default_device`, for a subclass of tensors, and
/// for an op such as `bmm` whose kernel PyTorch chooses in Python.
pub fn op_frame(python: &[PythonFrame]) -> Option<&PythonFrame> {
    const DETOURS: [&str; 3] = ["__torch_function__", "__torch_dispatch__", "handle_torch_function"];
    let is_a_detour =
        |code: &Code| DETOURS.iter().any(|name| code.function.ends_with(name)) || code.file.contains("/torch/_native/");
    python.iter().find(|frame| !is_a_detour(&frame.code))
}

/// Whether a backward pass is running a module again, as checkpointing does.
fn is_recomputing(python: &[PythonFrame]) -> bool {
    let mut inside = python.iter().take_while(|frame| !frame.code.file.contains("/torch/autograd/"));
    inside.any(|frame| frame.code.function.ends_with(MODULE_CALL))
}

pub fn is_wrapper(code: &Code) -> bool {
    is_python_library(&code.file) && WRAPPERS.iter().any(|place| code.file.contains(place))
}

/// An optimiser's update, whose tensors are temporaries. SGD alone makes its state there.
fn is_update(code: &Code) -> bool {
    let function = &code.function;
    (function.starts_with("_multi_tensor_") || function.starts_with("_single_tensor_")) && !function.ends_with("_sgd")
}

fn is_functional(code: &Code) -> bool {
    code.file.ends_with("/torch/nn/functional.py")
}

fn is_output_layer(caller: &Code, innermost: Option<&Code>) -> bool {
    LANGUAGE_MODELS.iter().any(|name| caller.function.ends_with(name))
        && innermost.is_some_and(|code| code.file.ends_with("/torch/nn/modules/linear.py"))
}

fn attends(code: &Code) -> bool {
    let name = code.function.to_ascii_lowercase();
    (is_functional(code) && name == "softmax")
        || ((name.contains("attention") || name.contains("attn")) && !name.contains("mask"))
}

fn makes_a_cache(code: &Code) -> bool {
    code.file.ends_with("/transformers/cache_utils.py")
        || (code.file.contains("/vllm/") && code.function.contains("allocate_kv_cache"))
}

/// FSDP and ZeRO reduce a whole group's gradients into one flat buffer, and gather its weights into another.
pub fn in_sharding(code: &Code) -> Option<Role> {
    let is_fsdp = code.file.contains("/torch/distributed/") && code.file.contains("/fsdp/");
    (is_fsdp || code.file.contains("/deepspeed/runtime/zero/")).then_some(())?;
    let has = |word| code.function.contains(word);
    let gradients = (has("reduce") || has("bucket")).then_some(Role::Gradients);
    gradients.or((has("all_gather") || has("unshard")).then_some(Role::Weights).filter(|_| !has("grad")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::python;

    const CALL: (&str, &str, u32) = ("/site-packages/torch/nn/modules/module.py", "Module._wrapped_call_impl", 1);

    fn role(frames: &[(&str, &str, u32)], sizes: &[i64]) -> Role {
        python(frames).purpose.role(Shape::new(6, sizes))
    }

    #[test]
    fn a_square_is_scores_in_attention_and_a_picture_elsewhere() {
        let (attention, square) = (("/job/model.py", "SelfAttention.forward", 3), [8, 12, 1024, 1024]);
        let convolution = ("/site-packages/torch/nn/modules/conv.py", "Conv2d._conv_forward", 1);
        assert_eq!(role(&[attention, CALL], &square), Role::AttentionScores);
        assert_eq!(role(&[attention, CALL], &[8, 12, 1024, 64]), Role::Activations);
        assert_eq!(role(&[attention, CALL], &[8, 1, 1024, 1024]), Role::Activations);
        assert_eq!(role(&[convolution, CALL, attention, CALL], &square), Role::Activations);
        assert_eq!(role(&[("/job/model.py", "Decoder.forward", 3), CALL], &square), Role::Activations);
    }

    #[test]
    fn a_wide_tensor_is_logits_only_from_the_output_layer_or_a_loss() {
        let linear = ("/site-packages/torch/nn/modules/linear.py", "Linear.forward", 1);
        let model = |class| ("/site-packages/transformers/models/llama/modeling_llama.py", class, 1);
        let loss = ("/site-packages/torch/nn/functional.py", "cross_entropy", 1);
        let wide = [4096, 128_256];
        assert_eq!(role(&[linear, CALL, model("LlamaForCausalLM.forward"), CALL], &wide), Role::Logits);
        assert_eq!(role(&[loss, ("/job/train.py", "main", 1)], &wide), Role::Logits);
        assert_eq!(role(&[linear, CALL, model("LlamaMLP.forward"), CALL], &wide), Role::Activations);
    }
}
