//! The frameworks that whyoom knows, and how each shows in a stack.

use crate::stack::{Code, Module, Role, is_python_library};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Framework {
    PyTorch,
    TensorFlow,
    Jax,
    CuPy,
    Numba,
}

impl Framework {
    pub fn title(self) -> &'static str {
        match self {
            Framework::PyTorch => "PyTorch",
            Framework::TensorFlow => "TensorFlow",
            Framework::Jax => "JAX",
            Framework::CuPy => "CuPy",
            Framework::Numba => "Numba",
        }
    }

    /// The one whose own code is in this library.
    pub fn of_module(module: &Module) -> Option<Framework> {
        let is_in = |folder: &str| module.path.components().any(|part| part.as_os_str() == folder);
        match module.name() {
            _ if module.is_pytorchs_allocator() => Some(Framework::PyTorch),
            name if name.starts_with("libtensorflow") => Some(Framework::TensorFlow),
            name if name.starts_with("xla_cuda_plugin") => Some(Framework::Jax),
            _ => is_in("cupy_backends").then_some(Framework::CuPy),
        }
    }

    /// The one that calls the driver from this Python function, with no library of its own.
    pub fn of_code(code: &Code) -> Option<Framework> {
        code.file.contains("/numba/cuda/cudadrv/").then_some(Framework::Numba)
    }

    /// The most of a device that its pool leaves alone unless it is told otherwise.
    pub fn usual_reserve(self, total: u64) -> u64 {
        match self {
            Framework::TensorFlow if total < 2 << 30 => 225 << 20,
            Framework::TensorFlow => (total / 100 * 6).max(1800 << 20),
            Framework::Jax => total / 4,
            _ => 0,
        }
    }
}

/// The function behind `nn.Module.__call__`.
pub const MODULE_CALL: &str = "_wrapped_call_impl";

/// What part of a job runs under this function, if it tells.
pub fn role(code: &Code) -> Option<Role> {
    let (file, function) = (&code.file[..], code.function.rsplit('.').next()?);
    in_pytorch(file, function).or_else(|| in_others(file, function).filter(|_| is_python_library(file)))
}

fn in_pytorch(file: &str, function: &str) -> Option<Role> {
    const BUILDERS: [&str; 5] = ["__init__", "_apply", "reset_parameters", "flatten_parameters", "__deepcopy__"];
    const LOADERS: [&str; 4] =
        ["/torch/serialization.py", "/safetensors/", "/core_model_loading.py", "/accelerate/utils/modeling.py"];
    if file.ends_with("/torch/nn/modules/module.py") && function == MODULE_CALL {
        Some(Role::Model)
    } else if file.contains("/torch/optim/") {
        Some(Role::Optimiser)
    } else {
        let is_building = file.contains("/torch/") && is_python_library(file) && BUILDERS.contains(&function);
        let is_loading = function == "from_pretrained" && is_python_library(file);
        (is_building || is_loading || LOADERS.iter().any(|loader| file.contains(loader))).then_some(Role::Weights)
    }
}

fn in_others(file: &str, function: &str) -> Option<Role> {
    const LAYERS: [&str; 2] = ["keras/src/layers/layer.py", "keras/src/engine/base_layer.py"];
    const LOADERS: [&str; 4] =
        ["keras/src/saving/", "/tensorflow/python/checkpoint/", "/tensorflow/python/saved_model/", "/orbax/"];
    const TREES: [&str; 3] = ["/jax/_src/tree_util.py", "/tensorflow/python/util/nest_util.py", "/keras/src/tree/"];
    const GRADIENTS: [&str; 2] = ["/tensorflow/python/eager/imperative_grad.py", "/jax/_src/interpreters/ad.py"];
    const FLAX: [&str; 3] = ["/flax/core/scope.py", "/flax/nnx/nn/", "/equinox/nn/"];
    let is_in = |places: &[&str]| places.iter().any(|place| file.contains(place));
    match function {
        "__call__" if is_in(&LAYERS) => Some(Role::Model),
        "add_weight" if is_in(&LAYERS) => Some(Role::Weights),
        "param" | "__init__" if is_in(&FLAX) => Some(Role::Weights),
        _ if is_in(&LOADERS) => Some(Role::Weights),
        _ if file.contains("keras/src/optimizers/") => Some(Role::Optimiser),
        _ if is_in(&GRADIENTS) => Some(Role::Backward),
        _ => (function.contains("map") && is_in(&TREES)).then_some(Role::Tree),
    }
}

/// Whether this is where TensorFlow runs a whole graph: a `tf.function`, or a session's.
pub fn runs_a_graph(code: &Code) -> bool {
    let function = code.function.rsplit('.').next();
    (code.file.ends_with("/tensorflow/python/eager/context.py") && function == Some("call_function"))
        || code.file.ends_with("/tensorflow/python/client/session.py")
}
