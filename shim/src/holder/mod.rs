//! Chooses the moment at which Python's objects are walked.
//!
//! A report is made under the allocator's lock, where the GIL cannot be taken. So it waits, on disk, for the next of two
//! calls that PyTorch makes with the GIL held and with none of its own locks: handing a tensor to Python, or turning a
//! C++ exception into a Python one. Both come on the thread that asked for the memory, with its frames still alive.
//! `Py_AddPendingCall` would run only on the main thread, and only after they are unwound.

mod buffers;
pub mod growth;
mod links;
mod objects;
mod scopes;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use whyoom_explain::causes::Draft;
use whyoom_explain::holder::SearchLimits;
use whyoom_explain::occasion::Occasion;
use whyoom_explain::publish::Exit;
use whyoom_explain::recording::Observed;
use whyoom_report::Report;
use whyoom_track::config::Fault;

use crate::arch::Entry;
use crate::cpython::Gil;
use crate::hook::Hook;
use crate::memory::Spare;
use crate::pools::{self, graph, pytorch};
use crate::settings::SETTINGS;
use crate::unnoticed::SafeIo;
use crate::watch::{self, Watch, thread_id};
use crate::{loader, python_exit, reporting};

observers! { RAISING:
    _ZN5torch29translate_exception_to_pythonERKNSt15__exception_ptr13exception_ptrE => on_raising;
}

// THPVariable_Wrap, as the releases have it
observers! { RETURNING:
    _Z16THPVariable_WrapN2at10TensorBaseE => on_returning;
    _Z16THPVariable_WrapON2at10TensorBaseE => on_returning;
    _Z16THPVariable_WrapRKN2at10TensorBaseE => on_returning;
}

/// Outside the `Watch`, since every tensor that reaches Python looks at it.
pub static IS_GROWTH_WAITING: AtomicBool = AtomicBool::new(false);

/// The address of the variable in which PyTorch keeps `torch.Tensor`.
pub static TENSOR_CLASS: OnceLock<usize> = OnceLock::new();

#[derive(Default)]
pub struct Holders {
    pub warnings: growth::Warnings,
    is_oom_waiting: AtomicBool,
}

impl Holders {
    /// Whether a report on this occasion, made on this thread, can count on one of the two calls.
    pub fn may_wait(&self, watch: &Watch, occasion: &Occasion) -> bool {
        match occasion {
            Occasion::Oom(failure) => !failure.origin.stack.python.is_empty() && has_hooks(watch, RAISING),
            Occasion::Growth(..) => SETTINGS.config.holder.is_some() && self.is_making_a_tensor(watch),
            _ => false,
        }
    }

    fn is_making_a_tensor(&self, watch: &Watch) -> bool {
        let is_tensor = watch.stacks.caller().is_some_and(|caller| caller.is_pytorchs_allocator());
        is_tensor && watch.stacks.is_in_python() && has_hooks(watch, RETURNING)
    }

    pub fn expect(&self, occasion: &Occasion) {
        let flag = if let Occasion::Oom(_) = occasion { &self.is_oom_waiting } else { &IS_GROWTH_WAITING };
        flag.store(true, Relaxed);
    }
}

fn has_hooks(watch: &Watch, hooks: &[&'static Hook]) -> bool {
    watch.pytorch_is_known.get() != Some(&false) && hooks.iter().any(pools::exists)
}

#[inline]
fn on_returning(_: &Entry) {
    pytorch::note_result();
    if IS_GROWTH_WAITING.load(Relaxed) {
        walk_for_growth();
    }
}

#[cold]
fn walk_for_growth() {
    if IS_GROWTH_WAITING.swap(false, Relaxed) {
        watch::observe_if_started(|watch| {
            walk(watch, |report| report.request.is_none(), false);
            watch.holders.warnings.ask(watch, true);
        });
    }
}

fn on_raising(_: &Entry) {
    watch::observe_if_started(|watch| {
        graph::forget_inputs();
        pytorch::report_if_last(watch);
        if watch.holders.is_oom_waiting.swap(false, Relaxed) {
            pytorch::note_raised();
            reporting::with_publisher(|publisher| publisher.raised_on(thread_id()));
            walk(watch, |report| report.request.is_some(), false);
            Gil::of(&watch.stacks).inspect(python_exit::watch);
        }
    });
}

/// It runs on the thread's own stack, whose bounds Python checks.
#[cold]
pub fn walk(watch: &Watch, is_wanted: fn(&Report) -> bool, is_unwound: bool) {
    let Some(mut waiting) = reporting::with_publisher(|publisher| publisher.take_waiting(is_wanted)).flatten() else {
        return;
    };
    let (began, _safe, Some(spare)) = (Instant::now(), SafeIo::begin(), watch.secure_memory()) else { return };
    search(watch, &mut waiting.draft, is_unwound, &spare);
    drop(spare);
    watch.say(|publisher| publisher.amend(waiting, SETTINGS.config.holder.map(|_| began.elapsed())));
}

pub fn find_tensor_class() -> Option<()> {
    loader::each_module(|module| module.symbol(c"THPVariableClass")).map(|address| _ = TENSOR_CLASS.set(address))
}

pub fn search(watch: &Watch, draft: &mut Draft, is_unwound: bool, spare: &Spare) {
    if let Some(time) = SETTINGS.config.holder {
        match find_tensor_class().and_then(|_| Gil::of(&watch.stacks)) {
            Some(python) => {
                watch::fail_if_told(Fault::Holder);
                let holds = draft.add_holders(&python, is_unwound, SearchLimits { time, bytes: spare.shortage() });
                if draft.report.request.is_some() {
                    watch.note(|| Observed::Walk { holds, is_unwound });
                }
            }
            None => draft.report.notes.push("This Python's objects cannot be searched for a holder.".into()),
        }
    }
}

/// Python is ending on an exception that is an OOM, or that came from one.
pub fn on_uncaught_oom(watch: &Watch) {
    if let Some((failure, moment)) = watch.verdicts.take_held_back() {
        watch.report_late(failure, moment);
    }
    watch.catch_up(true);
    walk(watch, |_| true, true);
    watch.say(|publisher| publisher.finish(Exit::UncaughtOom));
}
