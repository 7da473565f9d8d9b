//! What becomes of a request that the pool of TensorFlow, JAX or CuPy has given up on.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_explain::occasion::Failure;
use whyoom_track::ledger::Origin;

use crate::base::locks::lock;
use crate::base::per_process::PerProcess;
use crate::base::settings::now;
use crate::watch::{self, Moment, Watch, python_exit};

const MOST_THREADS: usize = 64;
/// A search for an algorithm asks for many workspaces that it cannot have, and each copy of the ledger takes time.
const SECONDS_BETWEEN_COPIES: f64 = 1.0;
/// A search that gives up for want of memory does so soon after.
const LONGEST_SEARCH_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct Verdicts {
    /// The threads that have had no memory since a failure, each with the call that failed.
    failed: Mutex<Vec<(u32, u32)>>,
    have_any_failed: AtomicBool,
    /// The latest failure that its caller could do without.
    optional: Mutex<Option<(Failure, Moment)>>,
}

pub static VERDICTS: PerProcess<Verdicts> = PerProcess::new();

impl Verdicts {
    pub fn report(&self, watch: &Watch, failure: Failure, note: Option<String>) {
        let Origin { thread, call, .. } = failure.origin;
        {
            let mut failed = lock(&self.failed);
            // Other ops of one graph fail beside the first, and the job gets one exception.
            if call != 0 && failed.contains(&(thread, call)) {
                return;
            }
            failed.retain(|&(other, _)| other != thread);
            if failed.len() == MOST_THREADS {
                failed.remove(0);
            }
            failed.push((thread, call));
            self.have_any_failed.store(true, Relaxed);
        }
        lock(&self.optional).take();
        watch.report_raised(failure, note);
    }

    /// It is no OOM, unless the job then ends on one that nothing else explains: XLA marks the inputs of its autotuning
    /// as optional, and cannot compile without them.
    pub fn hold_back(&self, watch: &Watch, failure: Failure) {
        let is_fresh = |(held, _): &(Failure, _)| age(held) < SECONDS_BETWEEN_COPIES;
        if !failure.origin.stack.python.is_empty() && !lock(&self.optional).as_ref().is_some_and(is_fresh) {
            let moment = watch.moment();
            *lock(&self.optional) = Some((failure, moment));
            python_exit::watch_soon(&watch.stacks.python);
        }
    }

    pub fn take_held_back(&self) -> Option<(Failure, Moment)> {
        lock(&self.optional).take().filter(|(failure, _)| age(failure) < LONGEST_SEARCH_SECONDS)
    }

    /// There is memory for this origin. If that is a later call of a thread that failed, the thread has lived through it.
    pub fn went_on(&self, &Origin { thread, call, .. }: &Origin) {
        if !self.have_any_failed.load(Relaxed) {
            return;
        }
        let mut failed = lock(&self.failed);
        let has_gone_on = failed.extract_if(.., |old| old.0 == thread && (call == 0 || old.1 != call)).count() > 0;
        self.have_any_failed.store(!failed.is_empty(), Relaxed);
        drop(failed);
        if has_gone_on {
            watch::with_publisher(|publisher| publisher.went_on(thread));
        }
    }
}

fn age(failure: &Failure) -> f64 {
    now().seconds() - failure.origin.time.seconds()
}
