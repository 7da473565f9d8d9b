//! The calling thread's stack, with the frames that it inherits from a call of `backward()` or from a loader.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;
use whyoom_track::frames::{Module, NativeFrame, PythonFrame, is_cuda_itself};
use whyoom_track::ledger::Origin;
use whyoom_track::stack::Stack;

use super::backward::{self, Op};
use super::bare::Bare;
use super::interner::{Interner, PYTHON_ALONE, Position};
use super::loaders::{Loading, Loadings, WORKS_FOR};
use super::native::Unwinder;
use super::tasks::Tasks;
use super::waiters::Calls;
use crate::base::locks::lock;
use crate::base::settings::{SETTINGS, now};
use crate::base::threads::thread_id;
use crate::python::{Codes, Finder, Thread, Trace};

type Frames = SmallVec<[NativeFrame; 64]>;

#[derive(Default)]
pub struct Known {
    codes: Codes,
    pub(super) interner: Interner,
    pub(super) tasks: Tasks,
    pub(super) calls: Calls,
    loadings: Loadings,
}

#[derive(Default)]
pub struct Stacks {
    pub(super) known: Mutex<Known>,
    bare: Bare,
    pub python: Finder,
    pub(super) unwinder: Unwinder,
    /// Whether any of `tasks` keeps its graph. It spares each node the lock.
    has_kept_graph: AtomicBool,
}

impl Stacks {
    /// The stacks that nothing refers to are swept out when they have about this many frames.
    pub fn sweeping_at(frames: usize) -> Stacks {
        let known = Known { interner: Interner::sweeping_at(frames), ..Known::default() };
        Stacks { known: Mutex::new(known), ..Stacks::default() }
    }

    /// Python and native frames, all exact.
    #[inline(never)]
    pub fn whole(&self) -> Arc<Stack> {
        let mut frames = Frames::new();
        self.walk(&mut frames);
        let anew = || self.intern(self.position(), frames.to_vec());
        // Only a new stack can be the first that passes through an interpreter, so only that is searched for one.
        let has_python = self.python.own_thread_if_found().is_some_and(|thread| thread.codes().next().is_some());
        if has_python || backward::running().is_some() { anew() } else { self.bare.recall_or(&frames, anew) }
    }

    fn intern(&self, Position { python, op }: Position, native: Vec<NativeFrame>) -> Arc<Stack> {
        let stack = Stack::new(python, op, native, false);
        lock(&self.known).interner.intern(stack)
    }

    /// Exact Python frames, over the native frames that were under them when they were first seen, and the spot.
    pub fn for_chunk(&self) -> (Arc<Stack>, u64) {
        let thread = self.python.own_thread_if_found();
        let stack = self.of(thread);
        let spot = spot(thread, &stack);
        (stack, spot)
    }

    /// As `for_chunk`, with no spot.
    pub fn for_sample(&self) -> Arc<Stack> {
        self.of(self.python.own_thread_if_found())
    }

    fn of(&self, thread: Option<Thread>) -> Arc<Stack> {
        let op = backward::running();
        let mut key = Trace::default();
        if let Some(thread) = thread {
            thread.trace(&mut key);
        }
        if key.words().is_empty() && op.is_none() {
            return self.whole();
        }
        let mut known = lock(&self.known);
        key.push(op.map_or(0, |op| op.class));
        key.push(address(known.below(op)));
        known.interner.recall(&key).unwrap_or_else(|| {
            let inherited = known.tasks.inherited(op).cloned();
            drop(known);
            self.first_seen(&key, inherited)
        })
    }

    #[cold]
    #[inline(never)]
    fn first_seen(&self, key: &Trace, inherited: Option<Arc<Stack>>) -> Arc<Stack> {
        let position = self.position();
        if SETTINGS.config.native_stacks || position.python.is_empty() {
            return self.intern(position, self.native());
        }
        let sample = lock(&self.known).interner.sample(&position);
        let stack = sample.unwrap_or_else(|| Arc::new(Stack::new(position.python, position.op, self.native(), true)));
        lock(&self.known).interner.remember(key, stack, inherited)
    }

    /// The library that is calling CUDA, for much less than a whole stack costs.
    pub fn caller(&self) -> Option<&'static Module> {
        let mut caller = None;
        self.unwinder.walk(|frame| {
            caller = frame.module.filter(|module| !is_cuda_itself(module.name()));
            caller.is_none()
        });
        caller
    }

    /// Returns whether it is the job's. `torch.compile` traces backward passes of its own, on tensors that have no memory.
    pub fn begin_backward(&self, address: usize, keeps_graph: bool) -> bool {
        let caller = self.python_frames();
        let is_the_jobs = !caller.passes_through("/torch/_dynamo/convert_frame.py");
        let tasks = &mut lock(&self.known).tasks;
        tasks.begin(address, keeps_graph, caller, backward::running());
        self.has_kept_graph.store(tasks.any_keeps_graph(), Relaxed);
        is_the_jobs
    }

    #[inline]
    pub fn keeps_graph(&self, address: usize) -> bool {
        self.has_kept_graph.load(Relaxed) && lock(&self.known).tasks.keeps_graph(address)
    }

    /// The thread's own and those that it inherits, with no op and no native frames.
    fn python_frames(&self) -> Arc<Stack> {
        let (op, mut key) = (backward::running(), Trace::default());
        self.python.own_thread().inspect(|thread| thread.trace(&mut key));
        let mut known = lock(&self.known);
        key.extend([PYTHON_ALONE, address(known.below(op))]);
        known.interner.recall(&key).unwrap_or_else(|| {
            let inherited = known.tasks.inherited(op).cloned();
            drop(known);
            let stack = Stack::new(self.position().python, None, Vec::new(), false);
            lock(&self.known).interner.intern_as(&key, stack, inherited)
        })
    }

    /// The call that the thread which this one is starting will work for, if that is a loader's. It does not search for Python,
    /// since a thread may be started under the loader's lock.
    pub fn loading(&self) -> Option<Loading> {
        let thread = self.python.own_thread_if_found().filter(|thread| thread.codes().next().is_some())?;
        let mut known = lock(&self.known);
        let python = known.resolve(Some(thread));
        known.loadings.of(python)
    }

    pub fn has_found_python(&self) -> bool {
        self.python.has_found()
    }

    pub fn is_in_python(&self) -> bool {
        !self.position().python.is_empty()
    }

    pub fn note(&self) -> Option<String> {
        self.python.note()
    }

    /// A code object is about to be freed, and another may come to have its address. Returns whether any trace has had it.
    pub fn forget_code(&self, address: usize) -> bool {
        let mut known = lock(&self.known);
        let was_known = known.codes.forget(address);
        if was_known {
            known.interner.forget_addresses();
        }
        was_known
    }

    fn position(&self) -> Position {
        let (thread, op) = (self.python.own_thread(), backward::running());
        let mut known = lock(&self.known);
        let mut python = known.resolve(thread);
        // A loader's thread that has yet to enter Python looks like any other, and `bare` may answer for it.
        let below = known.below(op).filter(|_| op.is_some() || !python.is_empty());
        python.extend(below.iter().flat_map(|stack| &stack.python).cloned());
        Position { python, op: op.and_then(Op::name).map(Arc::from) }
    }

    pub(super) fn native(&self) -> Vec<NativeFrame> {
        let mut frames = Frames::new();
        self.walk(&mut frames);
        frames.to_vec()
    }

    fn walk(&self, frames: &mut Frames) {
        self.unwinder.walk(|frame| {
            frames.push(frame);
            true
        });
    }
}

/// The word by which a trace refers to the stack that belongs below it.
#[inline(always)]
pub fn address(stack: Option<&Stack>) -> usize {
    stack.map_or(0, |stack| ptr::from_ref(stack) as usize)
}

/// Tells apart the instructions of the innermost line, and the layer objects that run it.
pub fn spot(thread: Option<Thread>, stack: &Stack) -> u64 {
    let (instruction, layer) = thread.map_or((0, 0), |thread| thread.instruction_and_argument(stack.module_call));
    (instruction as u64) << 48 ^ layer as u64
}

impl Known {
    pub(super) fn resolve(&mut self, thread: Option<Thread>) -> Vec<PythonFrame> {
        thread.map(|thread| self.codes.resolve(thread)).unwrap_or_default()
    }

    /// The frames of the call that the thread works for.
    #[inline]
    pub(super) fn below(&mut self, op: Option<Op>) -> Option<&Stack> {
        self.tasks.inherited(op).map(Arc::as_ref).or_else(|| WORKS_FOR.get().map(|loading| loading.stack))
    }
}

#[inline]
pub fn origin(stack: Arc<Stack>) -> Origin {
    Origin { stack, time: now(), thread: thread_id(), call: 0, track: None }
}
