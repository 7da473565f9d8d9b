//! Where the calling thread is, in words that are equal only where its stacks are. They are read with no lock.

use std::ptr;
use std::sync::Arc;

use whyoom_track::stack::Stack;

use super::backward::{self, Op};
use super::capture::{Stacks, address};
use super::loaders::WORKS_FOR;
use super::tasks;
use crate::base::locks::lock;
use crate::python::{Thread, Trace};

/// A trace of native frames begins with this word, where another has the address of a class or 0.
const NATIVE: usize = 1;

#[derive(Clone, Copy)]
pub struct Here<'a> {
    pub(super) thread: Option<Thread<'a>>,
    op: Option<Op>,
    /// The address of the stack that belongs below the thread's own frames, or 0.
    below: usize,
}

/// The stack that the thread has at a trace, and the one below it whose address is in that trace.
pub struct Told<'a> {
    pub(super) stack: &'a Stack,
    pub(super) below: Option<Arc<Stack>>,
}

per_thread! {
    /// The task that this thread last worked for, `tasks::begun()` at that time, and `Here::below`.
    static BELOW: (usize, u64, usize) = (0, 0, 0);
}

impl Here<'_> {
    /// A trace begins with these, and goes on with its frames.
    #[inline(always)]
    fn context(&self) -> [usize; 2] {
        [self.op.map_or(0, |op| op.class), self.below]
    }

    /// `None` unless the thread is at this trace of Python frames. Otherwise the first argument of the frame at `depth` in the
    /// trace, or 0 for no depth.
    #[inline(always)]
    pub(super) fn argument_if_at(&self, trace: &[usize], depth: Option<usize>) -> Option<usize> {
        let (_, frames) = trace.split_first_chunk().filter(|(context, _)| **context == self.context())?;
        match self.thread {
            Some(thread) => thread.argument_if_at(frames, depth),
            None => frames.is_empty().then_some(0),
        }
    }
}

impl Stacks {
    #[inline(always)]
    pub fn here(&self) -> Here<'_> {
        let op = backward::running();
        let below = match (op, BELOW.get()) {
            (None, _) => address(WORKS_FOR.get().map(|loading| loading.stack)),
            (Some(op), (task, begun, below)) if (task, begun) == (op.task, tasks::begun()) => below,
            (Some(op), _) => self.find_below(op),
        };
        Here { thread: self.python.own_thread_if_found(), op, below }
    }

    #[cold]
    fn find_below(&self, op: Op) -> usize {
        let mut known = lock(&self.known);
        let below = address(known.below(Some(op)));
        BELOW.set((op.task, tasks::begun(), below));
        below
    }

    /// With no Python frames and no op, it has the native frames.
    pub fn trace(&self, here: &Here) -> Trace {
        let mut trace = Trace::default();
        trace.extend(here.context());
        here.thread.inspect(|thread| thread.trace(&mut trace));
        if here.op.is_none() && trace.words().len() == here.context().len() {
            trace = Trace::default();
            trace.push(NATIVE);
            self.unwinder.walk(|frame| {
                trace.extend([frame.module.map_or(0, |module| ptr::from_ref(module) as usize), frame.offset as usize]);
                true
            });
        }
        trace
    }

    /// `None` unless the thread will have this stack whenever it has this trace.
    pub fn told<'a>(&self, here: &Here, trace: &Trace, stack: &'a Stack) -> Option<Told<'a>> {
        let is_native = trace.words().first() == Some(&NATIVE);
        let is_told = if is_native { stack.python.is_empty() && stack.op.is_none() } else { stack.native_is_sample };
        let known = &mut lock(&self.known);
        (is_told && address(known.below(here.op)) == here.below)
            .then(|| Told { stack, below: known.tasks.inherited(here.op).cloned() })
    }
}
