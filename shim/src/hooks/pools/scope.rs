//! A thread's stay inside the allocator of TensorFlow, JAX or CuPy. The driver calls that it makes there are that pool's,
//! and their failures are only counted: the pool's own verdict follows.

use std::marker::PhantomData;

use whyoom_explain::occasion::Failure;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Event, Memory, Origin, PoolKind};
use whyoom_track::time::Time;

use super::allocators::ALLOCATORS;
use crate::base::clock;
use crate::base::settings::now;
use crate::stacks::Stacks;
use crate::watch::Watch;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// It cuts chunks from regions of its own.
    Caching,
    Async,
    /// It fills an async pool at the start, by taking memory and giving it back.
    Preallocating,
    /// It takes a region for each tensor.
    Direct,
}

#[derive(Clone, Copy)]
pub struct Inside {
    pub framework: Framework,
    pub way: Way,
    /// The address of the allocator object.
    pub allocator: usize,
    /// It has called the driver, for this memory.
    pub asked: Option<Memory>,
    /// Its latest call of the driver failed.
    pub is_refused: bool,
    pub locate: Locate,
}

/// Finds the origin and the spot of what a framework is allocating, as `Stacks::in_framework` does.
pub type Locate = fn(&Stacks, Framework, Time, bool) -> (Origin, u64);

/// For a framework that does not name its ops.
pub fn with_no_op(stacks: &Stacks, framework: Framework, time: Time, is_exact: bool) -> (Origin, u64) {
    stacks.in_framework(framework, &[], time, is_exact)
}

per_thread! {
    static INSIDE: Option<Inside> = None;
}

/// Ends the stay when it is dropped, by an exception too.
pub struct Scope(Option<Inside>, PhantomData<*const ()>);

impl Scope {
    pub fn enter(framework: Framework, way: Way, allocator: usize, locate: Locate) -> Scope {
        let outer = INSIDE.get();
        let way = outer.map(|outer| outer.way).filter(|&way| way == Way::Preallocating).unwrap_or(way);
        INSIDE.set(Some(Inside { framework, way, allocator, asked: None, is_refused: false, locate }));
        Scope(outer, PhantomData)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        INSIDE.set(self.0);
    }
}

pub fn leave_all() {
    INSIDE.set(None);
}

pub fn current() -> Option<Inside> {
    INSIDE.get()
}

pub fn note_answer(memory: Option<Memory>, is_refused: bool) {
    INSIDE.set(INSIDE.get().map(|inside| Inside { asked: memory.or(inside.asked), is_refused, ..inside }));
}

impl Inside {
    /// The pool that a region in this memory is for.
    pub fn pool(self, memory: Option<Memory>) -> PoolKind {
        match (self.way, memory) {
            (Way::Caching, Some(memory)) => ALLOCATORS.own().place(self.framework, self.allocator, memory).pool,
            (Way::Async | Way::Preallocating, _) => PoolKind::AsyncOf(self.framework),
            _ => PoolKind::Unpooled,
        }
    }

    /// With the spot. `is_exact` for native frames of its own, and not a sample.
    pub fn origin(self, watch: &Watch, is_exact: bool) -> (Origin, u64) {
        // What comes from the driver is ordered by its time against frees on other threads.
        let time = if self.way == Way::Caching && !is_exact { clock::about_now() } else { now() };
        (self.locate)(&watch.stacks, self.framework, time, is_exact)
    }
}

pub fn failure(watch: &Watch, inside: Inside, bytes: Option<u64>, place: (Option<Memory>, PoolKind)) -> Failure {
    let (memory, pool) = place;
    if let Some(Memory::Device(device)) = memory {
        watch.record_on(device, Event::PoolSeen { pool, device });
    }
    Failure { is_unasked: !inside.is_refused, ..Failure::new(memory, bytes, pool, inside.origin(watch, true).0) }
}
