//! Watches host RAM. docs/design.md has the hazards of running inside `malloc`.
//!
//! A process passes through three stages as it grows: its hooks only count; its heap is sampled; and it has a thread that
//! reads `/proc`, keeps the state on disk and writes the reports. The first use of CUDA skips to the last.

mod allocators;
mod alone;
mod buffers;
mod callers;
mod children;
mod crashes;
mod endings;
pub mod failure;
mod growth;
mod lookout;
mod malloc;
mod maps;
mod objects;
mod probes;
mod state_file;
pub mod thread;
mod thread_count;
mod watcher;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};

use whyoom_explain::probes::process;
use whyoom_report::Source;
use whyoom_track::config::Fault;
use whyoom_track::sampling::heap::{Filter, Heap, NARROWEST, Sample};

use crate::fork::PerProcess;
use crate::settings::{SETTINGS, now};
use crate::stacks::Stacks;
use crate::unnoticed::Errno;
use crate::{loader, memory, watch};
use lookout::Lookout;
use thread::Thread;
use watcher::Watcher;

/// The frames that stacks may have before those of freed blocks are swept out.
const ROOM_FOR_FRAMES: usize = 50_000;

pub static FILTER: Filter = Filter::new();
pub static WIDTH: AtomicU64 = AtomicU64::new(NARROWEST);
pub static IS_ON: AtomicBool = AtomicBool::new(false);
/// A child of `vfork` or of a bare `clone` sees all this too, and must leave it alone.
static OWNER: AtomicU32 = AtomicU32::new(0);
pub static SAMPLER: PerProcess<Sampler> = PerProcess::new();

pub struct Sampler {
    heap: Mutex<Heap>,
    stacks: Stacks,
    watcher: Watcher,
    lookout: Mutex<Option<Lookout>>,
    failures: Mutex<failure::Recent>,
    question: buffers::Question,
    /// Set at the first use of CUDA, with the rank that the job has by then.
    cuda: OnceLock<Option<u32>>,
}

pub fn on_load() {
    if loader::has_sanitizer() {
        malloc::give_way_to_a_sanitizer();
    }
    if SETTINGS.config.host {
        OWNER.store(std::process::id(), Relaxed);
        callers::find();
        allocators::take_over();
        endings::register();
        IS_ON.store(true, Release);
    }
}

pub fn is_owner() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}

pub fn sampler() -> Option<&'static Sampler> {
    SAMPLER.get().or_else(|| {
        memory::prepare().then_some(())?;
        let sampler = SAMPLER.start(Sampler {
            heap: Mutex::new(Heap::new(&FILTER, thread::seed())),
            stacks: Stacks::with_room_for(ROOM_FOR_FRAMES),
            watcher: Watcher::default(),
            lookout: Mutex::default(),
            failures: Mutex::default(),
            question: buffers::Question::default(),
            cuda: OnceLock::new(),
        });
        Some(sampler.0)
    })
}

pub fn on_first_use_of_cuda() {
    if let Some(sampler) = IS_ON.load(Acquire).then(sampler).flatten() {
        _ = sampler.cuda.set(process::own_rank());
        sampler.watcher.start(sampler);
    }
}

/// Runs the shim's own code from a hook, unless the hook was reached from a place where that is not safe.
pub fn enter(caller: usize, work: impl FnOnce()) {
    let is_safe = !callers::is_unsafe(caller) && !Thread::own().is_locked_out() && !loader::is_listing();
    if IS_ON.load(Acquire) && is_safe {
        watch::protect(|| (SAMPLER.get().is_none() || (is_owner() && memory::prepare())).then(work));
    }
}

/// For a block that has not got past the thread's count.
#[cold]
#[inline(never)]
pub fn taken(source: Source, address: usize, bytes: usize, caller: usize) {
    let weight = Thread::own().heap.weigh(bytes as u64, WIDTH.load(Relaxed));
    if weight > 0 {
        enter(caller, || record(source, address, bytes as u64, weight));
    }
}

pub fn record(source: Source, address: usize, bytes: u64, weight: u64) {
    let Some(sampler) = growth::sampler_if_grown(bytes) else { return };
    watch::fail_if_told(Fault::Sample);
    let sample = Sample::new(source, bytes, weight, sampler.stacks.for_sample(), now());
    objects::find_python(sampler);
    buffers::pass_on_any_question(sampler);
    let live = sampler.with_heap(|heap| {
        heap.add(address, sample);
        WIDTH.store(heap.width(), Relaxed);
        heap.live
    });
    growth::notice(sampler, live.unwrap_or(0));
    if source == Source::Python {
        objects::unwrap_if_settled(sampler);
    }
}

/// Before the block is given back, since another thread may then get its address.
///
/// The loader frees memory while it updates thread-local storage, so this uses none but `Thread`, except for an object.
#[cold]
#[inline(never)]
pub fn freeing(address: usize) -> Option<Sample> {
    let (sample, objects) = SAMPLER.get()?.with_heap(|heap| Some((heap.remove(address)?, heap.objects)))??;
    if sample.source == Source::Python {
        objects::sample_freed(objects);
    }
    Some(sample)
}

impl Sampler {
    /// `None` on a thread that has the lock already, or is forking.
    fn with_heap<T>(&self, work: impl FnOnce(&mut Heap) -> T) -> Option<T> {
        let _errno = Errno::keep();
        if watch::is_stopped() {
            return None;
        }
        let locked = || self.heap.lock().ok().map(|mut heap| work(&mut heap));
        Thread::own().locking_out(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(locked)).ok())??
    }
}

pub fn stacks() -> Option<&'static Stacks> {
    Some(&SAMPLER.get()?.stacks)
}

pub fn forget_code(address: usize) {
    if let Some(sampler) = SAMPLER.get() {
        watch::protect(|| sampler.stacks.forget_code(address));
    }
}

/// Until the handler after the fork, other libraries' handlers may run in a child that has not abandoned the locks.
pub fn before_fork() {
    Thread::own().lock_out(true);
}

pub fn in_parent() {
    Thread::own().lock_out(false);
}

pub fn in_child() {
    if IS_ON.load(Relaxed) {
        OWNER.store(std::process::id(), Relaxed);
        if SAMPLER.abandon() {
            FILTER.clear();
        }
        WIDTH.store(NARROWEST, Relaxed);
        growth::in_child();
        objects::in_child();

        state_file::in_child();
        children::in_child();
    }
    Thread::own().in_child();
}
