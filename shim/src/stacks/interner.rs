//! One copy of each stack. Those that nothing refers to any more are swept out, so the table follows what is live.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_track::frames::PythonFrame;
use whyoom_track::stack::Stack;

use crate::python::Trace;

/// More than the sites of a large model, so that an ordinary job never sweeps.
const FEWEST_BEFORE_SWEEP: usize = 1 << 15;

/// These end a key's frames, where the key of one of PyTorch's chunks has the address of a class or 0.
pub const WAITER: usize = 1;
pub const CHUNK: usize = 2;
pub const PYTHON_ALONE: usize = 3;

struct Recent {
    words: Box<[usize]>,
    stack: Arc<Stack>,
    /// Its address is in the key, and must not be reused while the key is here.
    _inherited: Option<Arc<Stack>>,
}

#[derive(Default)]
pub struct Interner {
    exact: FxHashSet<Arc<Stack>>,
    /// Stacks whose native frames are a sample, by the rest.
    samples: FxHashMap<Position, Arc<Stack>>,
    /// The same by the hashes of their traces, which cost next to nothing to read.
    recent: FxHashMap<usize, Recent>,
    live_at_last_sweep: usize,
    /// The frames of the stacks that were added since the last sweep.
    new_frames: usize,
    /// This many new frames set off a sweep.
    sweep_at: Option<usize>,
}

impl Interner {
    pub fn sweeping_at(frames: usize) -> Interner {
        Interner { sweep_at: Some(frames), ..Interner::default() }
    }

    pub fn intern(&mut self, stack: Stack) -> Arc<Stack> {
        self.exact.get(&stack).cloned().unwrap_or_else(|| {
            self.sweep_if_due(&stack);
            let stack = Arc::new(stack);
            self.exact.insert(stack.clone());
            stack
        })
    }

    /// Interns a stack that has nothing beyond what its key tells.
    pub fn intern_as(&mut self, key: &Trace, stack: Stack, inherited: Option<Arc<Stack>>) -> Arc<Stack> {
        let stack = self.intern(stack);
        self.sweep_if_due(&stack);
        self.recent.insert(key.hash(), Recent { words: key.to_kept(), stack: stack.clone(), _inherited: inherited });
        stack
    }

    #[inline(always)]
    pub fn recall(&self, key: &Trace) -> Option<Arc<Stack>> {
        self.recent.get(&key.hash()).filter(|recent| key.is(&recent.words)).map(|recent| recent.stack.clone())
    }

    pub fn sample(&self, position: &Position) -> Option<Arc<Stack>> {
        self.samples.get(position).cloned()
    }

    /// Returns the stack to use, which is another thread's if that came first.
    pub fn remember(&mut self, key: &Trace, stack: Arc<Stack>, inherited: Option<Arc<Stack>>) -> Arc<Stack> {
        self.sweep_if_due(&stack);
        let position = Position { python: stack.python.clone(), op: stack.op.clone() };
        let stack = self.samples.entry(position).or_insert(stack).clone();
        self.recent.insert(key.hash(), Recent { words: key.to_kept(), stack: stack.clone(), _inherited: inherited });
        stack
    }

    pub fn forget_addresses(&mut self) {
        self.recent = FxHashMap::default();
    }

    fn sweep_if_due(&mut self, new: &Stack) {
        self.new_frames += new.depth();
        let is_full = self.sweep_at.is_some_and(|sweep_at| self.new_frames > sweep_at);
        let size = |this: &Self| this.exact.len() + this.samples.len().max(this.recent.len());
        if is_full || size(self) >= FEWEST_BEFORE_SWEEP.max(2 * self.live_at_last_sweep) {
            self.forget_addresses();
            self.exact.retain(|stack| Arc::strong_count(stack) > 1);
            self.samples.retain(|_, stack| Arc::strong_count(stack) > 1);
            (self.live_at_last_sweep, self.new_frames) = (size(self), 0);
        }
    }
}

/// Where a thread is, as far as Python and autograd know.
#[derive(PartialEq, Eq, Hash)]
pub struct Position {
    pub(super) python: Vec<PythonFrame>,
    pub(super) op: Option<Arc<str>>,
}
