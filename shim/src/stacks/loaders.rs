//! The threads on which a library loads a model's weights. Their stacks have no line of the job's, so they are given the
//! frames of the call that started them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashSet;
use whyoom_track::frames::{PythonFrame, is_python_library};
use whyoom_track::stack::Stack;

/// Each of these files makes a `ThreadPoolExecutor` for one call and shuts it down in that call. No hook sees a call end, so
/// the threads of a pool that lasted would be given the first call's line for the work of the next.
const LOADERS: [&str; 2] = ["/transformers/core_model_loading.py", "/diffusers/models/model_loading_utils.py"];

/// A call that loads weights.
#[derive(Clone, Copy)]
pub struct Loading {
    pub(super) stack: &'static Stack,
    /// What `FAILED_LOADS` was when the thread started.
    failed_before: u64,
}

static FAILED_LOADS: AtomicU64 = AtomicU64::new(0);

/// For a thread that has run out of memory: whether the load that it works for has failed already. The first failure has the
/// report. Those that follow come while its exception unwinds, and would find the model held by a traceback.
pub fn has_load_failed() -> bool {
    let fail = |Loading { failed_before, .. }| {
        FAILED_LOADS.compare_exchange(failed_before, failed_before + 1, Relaxed, Relaxed)
    };
    WORKS_FOR.get().is_some_and(|loading| fail(loading).is_err())
}

per_thread! {
    /// The call that this thread was started to work for.
    pub static WORKS_FOR: Option<Loading> = None;
}

/// No hook sees a thread end either, so each distinct stack is kept for good.
#[derive(Default)]
pub struct Loadings(FxHashSet<&'static Stack>);

impl Loadings {
    /// `None` unless these are the frames of a loader that is adding a thread to its pool.
    pub fn of(&mut self, python: Vec<PythonFrame>) -> Option<Loading> {
        let is_in =
            |frame: &PythonFrame, end: &str| frame.code.file.ends_with(end) && is_python_library(&frame.code.file);
        let starting = python.iter().take_while(|frame| is_in(frame, "/threading.py")).count();
        let pooling =
            python[starting..].iter().take_while(|frame| is_in(frame, "/concurrent/futures/thread.py")).count();
        let call = &python[starting + pooling..];
        if starting == 0 || pooling == 0 || !call.first().is_some_and(|at| LOADERS.iter().any(|end| is_in(at, end))) {
            return None;
        }
        let stack = Stack::new(call.to_vec(), None, Vec::new(), false);
        let kept = self.0.get(&stack).copied().unwrap_or_else(|| Box::leak(Box::new(stack)));
        self.0.insert(kept);
        Some(Loading { stack: kept, failed_before: FAILED_LOADS.load(Relaxed) })
    }
}
