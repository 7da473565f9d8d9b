//! The stacks with no Python frames that were seen lately, so that threads find theirs again with no lock in common.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxBuildHasher;
use whyoom_track::frames::NativeFrame;
use whyoom_track::lanes::Lanes;
use whyoom_track::stack::Stack;

use crate::base::locks::lock;
use crate::base::threads::thread_id;

const PLACES: usize = 32;

type Places = [Option<Arc<Stack>>; PLACES];

#[derive(Default)]
pub struct Bare(OnceLock<Lanes<Mutex<Places>>>);

impl Bare {
    /// `make` is called with no lock held, and may give a stack that has more than these frames.
    pub fn recall_or(&self, frames: &[NativeFrame], make: impl FnOnce() -> Arc<Stack>) -> Arc<Stack> {
        let lane = self.0.get_or_init(Lanes::default).of(thread_id());
        let place = FxBuildHasher.hash_one(frames) as usize % PLACES;
        if let Some(stack) = lock(lane)[place].as_ref().filter(|stack| stack.native == frames) {
            return stack.clone();
        }
        let stack = make();
        if stack.python.is_empty() && stack.op.is_none() {
            lock(lane)[place] = Some(stack.clone());
        }
        stack
    }
}
