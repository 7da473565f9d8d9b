//! Before a warning of growth, the watcher has Python asked for its bounded buffers. It cannot ask by itself: the next thread
//! that takes a sample passes the question on, and Python's main thread answers.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use whyoom_explain::holder::Allowance;

use super::sampler::{SAMPLER, Sampler};
use crate::base::guard;
use crate::base::locks::lock;
use crate::base::safe_io::SafeIo;
use crate::base::settings::SETTINGS;
use crate::python::{Api, Gil};

/// The main thread may be inside one long call.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The watcher's side.
#[derive(Default)]
pub struct BoundedBuffers {
    allowance: Allowance,
    asked: Option<Instant>,
}

impl BoundedBuffers {
    /// Whether this much growth is accounted for, or may yet be.
    pub fn cover(&mut self, sampler: &Sampler, risen: u64, room: u64) -> bool {
        let config = &SETTINGS.config;
        if config.holder.is_none() || !sampler.stacks.has_found_python() {
            return false;
        } else if self.allowance.covers(risen) {
            return true;
        }
        let answer = lock(&sampler.question.answer).take();
        match (self.asked.take(), answer) {
            (None, _) => {
                sampler.question.is_to_be_passed_on.store(true, Relaxed);
                self.asked = Some(Instant::now());
            }
            (Some(_), Some(buffers)) => {
                return self.allowance.extend(buffers.iter().filter(|it| it.may_hold_on_the_host(risen)), risen, room);
            }
            (asked, None) => self.asked = asked.filter(|asked| asked.elapsed() < LONGEST_WAIT),
        }
        self.asked.is_some()
    }
}

pub fn pass_on_any_question(sampler: &Sampler) {
    if sampler.question.is_to_be_passed_on.load(Relaxed) && sampler.question.is_to_be_passed_on.swap(false, Relaxed) {
        Api::call_soon(&sampler.stacks.python, answer);
    }
}

extern "C" fn answer(_: usize) -> c_int {
    if let Some((sampler, time)) = SAMPLER.get().zip(SETTINGS.config.holder) {
        guard::protect(|| {
            let _safe = SafeIo::begin();
            let buffers = Gil::of(&sampler.stacks.python).map_or(Vec::new(), |python| python.buffers(time));
            *lock(&sampler.question.answer) = Some(buffers);
            sampler.watcher.bell.ring();
        });
    }
    0
}
