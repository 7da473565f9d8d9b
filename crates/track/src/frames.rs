//! The frames of a stack as they are captured: Python's by name and line, native ones by module and offset.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

/// A Python function, copied out of its code object.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub file: String,
    pub function: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PythonFrame {
    pub code: Arc<Code>,
    pub line: Option<u32>,
}

/// An executable or a shared library, as it was loaded.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    /// Tells whether the file at `path` is still the one that was loaded.
    pub build_id: Option<Vec<u8>>,
}

impl Module {
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or("?")
    }

    pub fn is_pytorchs_allocator(&self) -> bool {
        self.name().starts_with("libc10_cuda")
    }
}

#[derive(Clone, Copy, Debug, Eq)]
pub struct NativeFrame {
    /// `None` for generated code.
    pub module: Option<&'static Module>,
    /// An address inside the call instruction (the return address less one), as the module's file counts addresses.
    pub offset: u64,
}

/// Comparing or hashing each frame's path would cost many times what the walk does.
impl PartialEq for NativeFrame {
    fn eq(&self, other: &NativeFrame) -> bool {
        let address = |frame: &NativeFrame| frame.module.map(std::ptr::from_ref);
        self.offset == other.offset && (address(self) == address(other) || self.module == other.module)
    }
}

impl Hash for NativeFrame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.offset.hash(state);
    }
}

/// What a job is doing under a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Maker {
    /// A framework, or a library on top of one, is building, moving, copying or loading a model.
    Weights,
    Optimiser,
    Backward,
    /// Mapping over a tree of arrays, such as a model's parameters.
    Tree,
    /// Inside the call of an `nn.Module` or a Keras layer.
    Model,
    Job,
}

impl Maker {
    pub const COUNT: usize = Maker::Job as usize + 1;
}

impl Code {
    pub(super) fn is_weightless_module(&self) -> bool {
        const KINDS: [&str; 7] = ["activation", "loss", "pooling", "dropout", "padding", "upsampling", "distance"];
        let name = self.file.rsplit_once("/torch/nn/modules/").and_then(|(_, name)| name.strip_suffix(".py"));
        name.is_some_and(|name| KINDS.contains(&name))
    }
}

/// Makes a very deep stack short. Beyond the innermost frames, each run of frames that have come before gives way to one
/// that counts them, so that no line is lost and two depths stay two stacks.
pub fn fold_recursion(frames: Vec<PythonFrame>) -> Vec<PythonFrame> {
    const DEEPEST_KEPT_WHOLE: usize = 256;
    const INNERMOST: usize = 32;
    if frames.len() <= DEEPEST_KEPT_WHOLE {
        return frames;
    }
    let mut seen = rustc_hash::FxHashSet::default();
    let is_new = |(index, frame): (usize, &PythonFrame)| {
        (seen.insert((Arc::as_ptr(&frame.code), frame.line)) || index < INNERMOST, index)
    };
    let marked: Vec<(bool, usize)> = frames.iter().enumerate().map(is_new).collect();
    let frame = |run: &[(bool, usize)]| match run {
        [(_, index)] => frames[*index].clone(),
        _ => {
            let function = format!("{} more frames like those above", run.len());
            PythonFrame { code: Arc::new(Code { file: "<recursion>".into(), function }), line: None }
        }
    };
    marked.chunk_by(|a, b| !a.0 && !b.0).map(frame).collect()
}

/// The driver or the runtime, under its own name or one that a wheel gave it (`libcudart-d0da41ae.so.11.0`).
pub fn is_cuda_itself(module_name: &str) -> bool {
    matches!(module_name.split(['.', '-']).next(), Some("libcuda" | "libcudart"))
}

/// Whether a Python file is an installed package's, the standard library's, or generated.
pub fn is_python_library(file: &str) -> bool {
    const PLACES: [&str; 5] =
        ["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/torchinductor_"];
    let is_typed_in = ["<stdin>", "<ipython-input", "<python-input"].iter().any(|name| file.starts_with(name));
    // Inductor names each file by a hash, in whichever folder the job's settings give.
    let hash = file.strip_suffix(".py").and_then(|file| file.rsplit('/').next()?.strip_prefix('c'));
    let is_inductors =
        hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(|it| matches!(it, b'a'..=b'z' | b'2'..=b'7')));
    (file.starts_with('<') && !is_typed_in) || is_inductors || PLACES.iter().any(|place| file.contains(place))
}
