//! PyTorch's autograd engine. Its threads have no Python frames, so what they allocate is given the frames of the
//! `backward()` call that they work for, and the name of the op.

use whyoom_explain::rehearsal::StepKind;
use whyoom_track::ledger::{Brief, Event, Node};

use crate::base::arch::Entry;
use crate::loader::Call;
use crate::stacks::{Op, RUNNING, running};
use crate::watch;

observers! { OBSERVERS:
    // Engine::execute_with_graph_task, with the root in a shared_ptr (older releases) or an intrusive_ptr
    _ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEES2_INS0_4NodeEEONS0_11InputBufferE
        => on_backward;
    _ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEEN3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEEONS0_11InputBufferE
        => on_backward;
}

// Engine::execute, which calls the above. Later releases have one more flag at the end.
observers! { OPTIONS:
    _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_ => on_execute;
    _ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b => on_execute;
}

wrappers! { WRAPPERS:
    _ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE(
        engine: usize, task: *const usize, node: *const usize, inputs: usize, queue: usize
    ) -> () => |call| evaluate(call, task, node);
}

per_thread! {
    /// `retain_graph`, for the task that this thread is about to start.
    static KEEPS_GRAPH: bool = false;
}

fn on_execute(entry: &Entry) {
    let [_result, _engine, _roots, _inputs, keeps_graph, _] = entry.arguments;
    KEEPS_GRAPH.set(keeps_graph as u8 != 0);
}

/// Runs on the thread that called `backward()`, before any other thread learns of the task.
fn on_backward(entry: &Entry) {
    let [_result, _engine, task, ..] = entry.arguments;
    watch::observe_if_started(|watch| {
        // The name does not fix the return type, and so not which register this is. The task is told by its address only.
        // SAFETY: either way it is a reference to a smart pointer, whose first word is the address.
        let is_the_jobs = watch.stacks.begin_backward(unsafe { *(task as *const usize) }, KEEPS_GRAPH.take());
        // Checkpointing calls `backward()` inside an op, which is no new step.
        if is_the_jobs && running().is_none() {
            watch.record(Event::Backward);
            watch.rehearse_step(StepKind::Backward);
        }
    });
}

fn evaluate(call: Call<()>, task: *const usize, node: *const usize) {
    struct Restore(Option<Op>);
    impl Drop for Restore {
        fn drop(&mut self) {
            RUNNING.set(self.0);
        }
    }
    // SAFETY: by the mangled name these are a reference to a shared_ptr, whose first word is the address, and a pointer
    // to a Node, which has virtual functions and so begins with its vtable.
    let op = unsafe { node.as_ref().map(|&class| Op { task: *task, class }) };
    let _outer = Restore(RUNNING.replace(op));
    (call.forward)();
    watch::observe_if_started(|watch| {
        let node = Node(node as u64);
        watch.log(if watch.stacks.keeps_graph(op?.task) {
            Brief::NodeRetained(node)
        } else {
            Brief::NodeReleased(node)
        });
        Some(())
    });
}
