//! Finds the interpreter, whenever it is loaded.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::interpreter::Interpreter;
use super::thread::Thread;
use crate::loader;

/// Looks for an interpreter until one is there, since a job may load it late.
#[derive(Default)]
pub struct Finder {
    /// The error is the version of one that cannot be read.
    found: OnceLock<Result<Interpreter, String>>,
    searched_generation: AtomicU64,
}

impl Finder {
    #[inline]
    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.found.get().or_else(|| self.search())?.as_ref().ok()
    }

    #[inline]
    pub fn own_thread(&self) -> Option<Thread<'_>> {
        self.interpreter().map(Thread::own)
    }

    /// A search takes the loader's lock.
    #[inline]
    pub fn own_thread_if_found(&self) -> Option<Thread<'_>> {
        self.found.get()?.as_ref().ok().map(Thread::own)
    }

    #[cold]
    fn search(&self) -> Option<&Result<Interpreter, String>> {
        let generation = loader::generation();
        if self.searched_generation.load(Relaxed) != generation {
            match Interpreter::find() {
                Some(found) => _ = self.found.set(found),
                None => self.searched_generation.store(generation, Relaxed),
            }
        }
        self.found.get()
    }

    pub fn has_found(&self) -> bool {
        self.found.get().is_some()
    }

    pub fn note(&self) -> Option<String> {
        let version = self.found.get()?.as_ref().err()?;
        Some(format!("This Python ({version}) is not one whose frames whyoom can read, so stacks are native only."))
    }
}
