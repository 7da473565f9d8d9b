//! A failure outside a pool is reported at once, since the job may abort next. If it retries instead, and succeeds, the
//! report is withdrawn.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_explain::occasion::Failure;
use whyoom_track::ledger::Memory;
use whyoom_track::stack::Stack;

use crate::base::locks::lock;
use crate::base::per_process::PerProcess;
use crate::base::say::say;
use crate::base::threads::thread_id;
use crate::watch;

const MOST_AWAITED: usize = 64;

struct Awaited {
    failure: Failure,
    /// Its thread has had no success since.
    is_latest: bool,
}

#[derive(Default)]
pub struct Retries {
    awaited: Mutex<Vec<Awaited>>,
    are_awaited: AtomicBool,
}

pub static RETRIES: PerProcess<Retries> = PerProcess::new();

impl Retries {
    pub fn are_awaited(&self) -> bool {
        self.are_awaited.load(Relaxed)
    }

    pub(super) fn expect(&self, failure: Failure) {
        let mut awaited = lock(&self.awaited);
        awaited.retain(|old| !(old.failure.is_same(&failure) && old.failure.origin.thread == failure.origin.thread));
        if awaited.len() == MOST_AWAITED {
            awaited.remove(0);
        }
        awaited.push(Awaited { failure, is_latest: true });
        self.are_awaited.store(true, Relaxed);
    }

    /// For a call that has succeeded. Only the thread that failed can retry.
    pub(super) fn settle(&self, call: &str, memory: Option<Memory>, bytes: Option<u64>, stack: &Stack) {
        if !self.are_awaited() {
            return;
        }
        let is_retried = |Awaited { failure, is_latest }: &mut Awaited| {
            failure.origin.thread == thread_id() && {
                let is_next = std::mem::take(is_latest) && failure.call == Some(call);
                failure.memory.is_none_or(|wanted| Some(wanted) == memory)
                    && failure.is_retried_by(stack, bytes, is_next)
            }
        };
        let mut awaited = lock(&self.awaited);
        let retried: Vec<Awaited> = awaited.extract_if(.., is_retried).collect();
        self.are_awaited.store(!awaited.is_empty(), Relaxed);
        // Threads that share a stack share a report, which stands while any of them has not got its memory.
        let is_settled = |old: &Awaited| !awaited.iter().any(|other| other.failure.is_same(&old.failure));
        let settled: Vec<Awaited> = retried.into_iter().filter(is_settled).collect();
        drop(awaited);
        if !settled.is_empty() {
            let is_retried = |failure: &Failure| settled.iter().any(|old| old.failure.is_same(failure));
            watch::with_publisher(|publisher| say(&publisher.withdraw(is_retried)));
        }
    }
}
