//! A thread's own Python frames, read without the GIL. They cannot change under it, and they keep their code alive.

mod codes;
mod interpreter;
mod layout;
#[rustfmt::skip]
mod layouts;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

pub use codes::{Codes, string};
pub use interpreter::Interpreter;
pub use layout::{Layout, field};

use crate::loader;

/// The address of a code object, and the offset of the instruction that is running in it.
pub type RawFrame = [usize; 2];
pub type RawFrames = SmallVec<[RawFrame; 96]>;

/// Looks for an interpreter until one is there, since a job may load it late.
#[derive(Default)]
pub struct Finder {
    /// The error is the version of one that cannot be read.
    found: OnceLock<Result<Interpreter, String>>,
    searched_generation: AtomicU64,
}

impl Finder {
    /// Appends the frames, innermost first.
    pub fn read_frames(&self, frames: &mut RawFrames) -> Option<&Interpreter> {
        if self.found.get().is_none() {
            let generation = loader::generation();
            if self.searched_generation.load(Relaxed) != generation {
                match Interpreter::find() {
                    Some(found) => _ = self.found.set(found),
                    None => self.searched_generation.store(generation, Relaxed),
                }
            }
        }
        let interpreter = self.found.get()?.as_ref().ok()?;
        interpreter.read_frames(frames);
        Some(interpreter)
    }

    pub fn has_found(&self) -> bool {
        self.found.get().is_some()
    }

    pub fn note(&self) -> Option<String> {
        let version = self.found.get()?.as_ref().err()?;
        Some(format!("This Python ({version}) is not one whose frames whyoom can read, so stacks are native only."))
    }
}
