//! Stacks for TensorFlow, JAX and CuPy. The first two allocate on threads of their own, which have no Python frames, so
//! what those allocate is given the frames of the call that is waiting for them.

use std::sync::Arc;

use smallvec::SmallVec;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::Origin;
use whyoom_track::stack::Stack;
use whyoom_track::time::Time;

use super::capture::{self, Known, Stacks};
use super::interner::{CHUNK, Position, WAITER};
use super::waiters::Waiter;
use crate::base::locks::lock;
use crate::base::settings::SETTINGS;
use crate::base::threads::thread_id;
use crate::python::Trace;

per_thread! {
    pub static OWN_CALL: u32 = 0;
}

impl Stacks {
    pub fn end_call(&self, call: u32) {
        lock(&self.known).calls.waiters.retain(|waiter| waiter.call != call);
    }

    pub fn begin_call(&self, framework: Framework) -> u32 {
        let python = self.python.own_thread();
        let mut key = Trace::default();
        python.inspect(|python| python.trace(&mut key));
        key.extend([WAITER, 0]);
        let known = &mut *lock(&self.known);
        let stack = known.interner.recall(&key).unwrap_or_else(|| {
            let python = known.resolve(python);
            known.interner.intern_as(&key, Stack::new(python, None, Vec::new(), false), None)
        });
        let (call, spot) = (known.calls.latest.wrapping_add(1).max(1), capture::spot(python, &stack));
        known.calls.latest = call;
        known.calls.waiters.push(Waiter { framework, thread: thread_id(), call, spot, stack });
        call
    }

    /// The origin of what the framework is allocating for `op`, and its spot. Unless `is_exact`, the native frames are
    /// those that were first seen under the same Python frames and op.
    pub fn in_framework(&self, framework: Framework, op: &[u8], time: Time, is_exact: bool) -> (Origin, u64) {
        let python = self.python.own_thread();
        let mut key = Trace::default();
        python.inspect(|python| python.trace(&mut key));
        let has_frames = !key.words().is_empty();
        let mut known = lock(&self.known);
        let waiter = if has_frames { None } else { known.waiter(framework, op) };
        let inherited = waiter.map(|waiter| &waiter.stack);
        let waiter = waiter.map(|waiter| (waiter.thread, waiter.call, waiter.spot));
        end_key(&mut key, inherited, op);
        let has_python = has_frames || inherited.is_some_and(|stack| !stack.python.is_empty());
        let is_sample = !is_exact && !SETTINGS.config.native_stacks && (has_python || !op.is_empty());
        let recalled = known.interner.recall(&key).filter(|_| is_sample);
        let inherited = inherited.filter(|_| recalled.is_none()).cloned();
        let stack = recalled.unwrap_or_else(|| {
            let mut python = known.resolve(python);
            python.extend(inherited.iter().flat_map(|stack| &stack.python).cloned());
            let position = Position { python, op: (!op.is_empty()).then(|| String::from_utf8_lossy(op).into()) };
            let sample = known.interner.sample(&position).filter(|_| is_sample);
            drop(known);
            let new = || Stack { op: position.op, ..Stack::new(position.python, None, self.native(), is_sample) };
            if !is_sample {
                let stack = new();
                return lock(&self.known).interner.intern(stack);
            }
            let stack = sample.unwrap_or_else(|| Arc::new(new()));
            lock(&self.known).interner.remember(&key, stack, inherited)
        });
        let own = || (thread_id(), OWN_CALL.get(), capture::spot(python, &stack));
        let (thread, call, spot) = waiter.unwrap_or_else(own);
        // One instruction sends its arguments to the device, and then makes the call.
        (Origin { stack, time, thread, call, track: None }, spot ^ u64::from(call != 0))
    }
}

fn end_key(key: &mut Trace, inherited: Option<&Arc<Stack>>, op: &[u8]) {
    key.extend([CHUNK, inherited.map_or(0, |stack| Arc::as_ptr(stack) as usize)]);
    let (words, rest) = op.as_chunks();
    key.extend(words.iter().map(|&word| usize::from_ne_bytes(word)));
    key.push(rest.iter().fold(0, |word, &byte| word << 8 | usize::from(byte)));
}

impl Known {
    /// Where threads wait at different lines, it is the one under which this op has been seen before, or none.
    fn waiter(&self, framework: Framework, op: &[u8]) -> Option<&Waiter> {
        if let [only] = &self.calls.waiters[..] {
            return (only.framework == framework).then_some(only);
        }
        let mut waiters: SmallVec<[&Waiter; 8]> =
            self.calls.waiters.iter().filter(|waiter| waiter.framework == framework).collect();
        let is_settled = |waiters: &[&Waiter]| waiters.windows(2).all(|two| Arc::ptr_eq(&two[0].stack, &two[1].stack));
        // TensorFlow runs a single op on the thread that calls it.
        if framework == Framework::TensorFlow && waiters.iter().any(|waiter| waiter.stack.calls_own_function) {
            waiters.retain(|waiter| waiter.stack.calls_own_function);
        }
        if !is_settled(&waiters) {
            waiters.retain(|waiter| {
                let mut key = Trace::default();
                end_key(&mut key, Some(&waiter.stack), op);
                !op.is_empty() && self.interner.recall(&key).is_some()
            });
        }
        waiters.first().filter(|_| is_settled(&waiters)).copied()
    }
}
