//! PyTorch's caching allocator. It tells its profiler of every chunk and every OOM by calls across libraries, which a
//! preload can take. They come under the allocator's lock, so the GIL must not be taken here.

use std::sync::OnceLock;

use whyoom_explain::occasion::{Failure, Occasion};
use whyoom_explain::probes::own_memory::OwnMemory;
use whyoom_report::units::Bytes;
use whyoom_track::frames::Module;
use whyoom_track::ledger::{Brief, Device, Event, Facts, Memory, PoolKind, Snapshot};

use super::cudnn::PLAN_SEARCH;
use super::graph::{self, GRAPHS};
use super::{autograd, shapes};
use crate::base::arch::Entry;
use crate::base::per_process::PerProcess;
use crate::base::safe_io::SafeIo;
use crate::base::{clock, threads};
use crate::loader::exists;
use crate::stacks;
use crate::watch::stage::{STAGE, Stage};
use crate::watch::{self, Placed, Watch};

observers! { REPORTS:
    _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE => on_chunk;
    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE => on_out_of_memory;
}

// c10::Error(SourceLocation, std::string): as a whole object and as a base, each with either kind of string
observers! { ERRORS:
    _ZN3c105ErrorC1ENS_14SourceLocationESs => on_error;
    _ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE => on_error;
    _ZN3c105ErrorC2ENS_14SourceLocationESs => on_error;
    _ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE => on_error;
}

const POOL: PoolKind = PoolKind::PyTorch;

/// How the messages of OOMs begin. The async backend and the uncached mode have no other way to tell of one.
const OUT_OF_MEMORY: [&str; 4] =
    ["CUDA out of memory", "Allocation on device", "CUDA error: out of memory", "CUDA driver error: out of memory"];

/// What is known on this thread of a failure, should PyTorch throw next.
#[derive(Clone, Copy)]
enum Latest {
    Nothing,
    Refused {
        memory: Option<Memory>,
        bytes: Option<u64>,
        pool: PoolKind,
    },
    Reported,
    /// It was a search's for a cuDNN plan, and is held back.
    Probed {
        has_thrown: bool,
    },
    /// It has thrown, and the next error is another failure's.
    Raised,
}

per_thread! {
    static LATEST: Latest = Latest::Nothing;
}

/// A driver call of the pool's has failed. That is no OOM yet: the pool will empty its cache and try again.
pub fn await_verdict(&Failure { memory, bytes, pool, .. }: &Failure) {
    LATEST.set(Latest::Refused { memory, bytes, pool });
}

pub fn note_reported() {
    LATEST.set(Latest::Reported);
}

/// Whether this thread has had no memory since a failure that has its report.
pub fn has_just_reported() -> bool {
    matches!(LATEST.get(), Latest::Reported | Latest::Raised)
}

pub fn note_raised() {
    LATEST.set(Latest::Raised);
}

/// The thread has got memory, so it has lived through whatever failure it had.
pub fn forget_failure() {
    if has_just_failed()
        && let Latest::Reported | Latest::Raised = LATEST.replace(Latest::Nothing)
    {
        watch::with_publisher(|publisher| publisher.went_on(threads::thread_id()));
    }
}

/// An op has given its result, so its search for a plan has got over any failure.
#[inline]
pub fn note_result() {
    if let Latest::Probed { .. } = LATEST.get() {
        LATEST.set(Latest::Nothing);
    }
}

/// The job is raising an exception, or is exiting with an error. If the last that this thread had from an allocator was a
/// failure with no report, it did not get over that. A library in front of the driver may end the job before any verdict.
pub fn report_if_last(watch: &Watch) {
    let last = match LATEST.get() {
        Latest::Probed { .. } => PLAN_SEARCH.own().take(),
        Latest::Refused { memory, bytes, pool } => Some(failure(watch, memory, bytes, pool)),
        _ => None,
    };
    if let Some(failure) = last {
        LATEST.set(Latest::Raised);
        watch.report(&Occasion::Oom(failure));
    }
}

/// Whether a failure is the last thing that this thread has had from an allocator.
fn has_just_failed() -> bool {
    !matches!(LATEST.get(), Latest::Nothing)
}

static IS_KNOWN: PerProcess<OnceLock<bool>> = PerProcess::new();

/// Whether this release has the functions that are hooked. `None` until its allocator has called the driver.
pub fn is_known() -> Option<bool> {
    IS_KNOWN.get()?.get().copied()
}

/// Whether the caller is the allocator of a PyTorch that will give its verdict on a failure.
pub fn is_allocator(caller: Option<&Module>) -> bool {
    caller.is_some_and(Module::is_pytorchs_allocator)
        && *IS_KNOWN.own().get_or_init(|| REPORTS.iter().all(exists) && ERRORS.iter().any(exists))
}

/// What a report cannot show of this PyTorch.
pub fn note(snapshot: &Snapshot) -> Option<String> {
    let mut regions = snapshot.devices.values().flat_map(|device| &device.unpooled);
    let mut pools = snapshot.devices.values().flat_map(|device| &device.pools);
    if let unmapped @ 1.. = pools.clone().map(|(_, pool)| pool.unmapped).sum() {
        Some(format!(
            "{} is unmapped under its tensors, as in vLLM's sleep mode. It takes no memory, and is left out.",
            Bytes(unmapped)
        ))
    } else if regions.any(|(_, region)| region.origin.stack.owner().is_some_and(Module::is_pytorchs_allocator)) {
        Some("PyTorch did not tell of the tensors in some regions (an unknown version, or its cache is off), so those are shown whole.".into())
    } else if !pools.any(|(&kind, pool)| matches!(kind, POOL | PoolKind::PyTorchAsync) && pool.stats.allocations > 0) {
        None
    } else if ![autograd::OBSERVERS, autograd::WRAPPERS].iter().all(|hooks| hooks.iter().any(exists)) {
        Some(
            "This PyTorch's autograd engine is not known, so tensors made in backward() may have native stacks only."
                .into(),
        )
    } else {
        let note =
            "This PyTorch's autograd graphs cannot be followed, so what they keep alive counts as plain tensors.";
        GRAPHS.own().are_unknown().then(|| note.into())
    }
}

/// A `c10::Device` is a byte for the type, where 1 is CUDA, and a signed byte for the index.
fn cuda_device(word: usize) -> Option<Device> {
    let [kind, index, ..] = word.to_le_bytes();
    (kind == 1).then(|| (index as i8).try_into().ok())?
}

#[inline(always)]
fn on_chunk(entry: &Entry) {
    let [address, change, _, _, device, _] = entry.arguments;
    let Some(device) = cuda_device(device) else { return };
    if let Some(stage) = STAGE.get() {
        on_rehearsed(stage, entry);
    }
    match u64::try_from(change as i64) {
        Ok(bytes) => on_taken(device, address as u64, bytes),
        Err(_) => on_returned(device, address as u64),
    }
}

#[cold]
fn on_rehearsed(stage: &Stage, entry: &Entry) {
    let [address, change, allocated, reserved, ..] = entry.arguments.map(|word| word as u64);
    watch::observe(|watch| watch.rehearsal.on_chunk(stage, address, change as i64, allocated, reserved));
}

#[inline(never)]
fn on_returned(device: Device, address: u64) {
    watch::observe_if_started(|watch| watch.log(Brief::ChunkReturned { pool: POOL, device, address }));
}

#[inline(never)]
fn on_taken(device: Device, address: u64, bytes: u64) {
    watch::observe(|watch| {
        forget_failure();
        watch.take_chunk_here(Placed { pool: POOL, device, address }, || {
            let (time, thread) = (clock::about_now(), threads::thread_id());
            Facts { bytes, shape: shapes::take(Some(bytes)), padding: None, time, thread, call: 0 }
        });
    });
}

fn on_out_of_memory(entry: &Entry) {
    let [bytes, allocated, reserved, device, ..] = entry.arguments;
    let Some(device) = cuda_device(device) else { return };
    watch::observe(|watch| {
        let (is_unasked, refused_bytes) = match LATEST.replace(Latest::Reported) {
            Latest::Refused { bytes, .. } => (false, bytes),
            _ => (true, None),
        };
        // The allocator's lock is held, so its own figures and the ledger's must agree.
        let check = |snapshot: &Snapshot| {
            let pool = snapshot.devices.get(&device)?.pools.get(&POOL).filter(|pool| pool.unmapped == 0)?;
            let (allocated, reserved) = (allocated as u64, reserved as u64);
            ((pool.stats.in_use, pool.reserved) != (allocated, reserved)).then(|| {
                let (allocated, reserved) = (Bytes(allocated), Bytes(reserved));
                format!("Something was missed: PyTorch itself counts {allocated} in use and {reserved} reserved.")
            })
        };
        if let Some(occasion) = verdict(
            watch,
            Failure {
                is_unasked,
                refused_bytes,
                ..failure(watch, Some(Memory::Device(device)), Some(bytes as u64), POOL)
            },
        ) {
            watch.report_noting(&occasion, check);
        }
    });
}

fn on_error(entry: &Entry) {
    watch::observe_if_started(|watch| {
        graph::forget_inputs();
        let message = read_string(entry.arguments[1])?;
        if let Some(failure) = PLAN_SEARCH.own().given_up(&message) {
            LATEST.set(Latest::Raised);
            watch.report(&Occasion::Oom(failure));
        }
        if !OUT_OF_MEMORY.iter().any(|start| message.starts_with(start)) {
            note_result();
            return None;
        }
        let failure = match LATEST.replace(Latest::Raised) {
            Latest::Reported => return None,
            Latest::Probed { has_thrown: false } => {
                LATEST.set(Latest::Probed { has_thrown: true });
                return None;
            }
            Latest::Refused { memory, bytes, pool } => failure(watch, memory, bytes, pool),
            Latest::Nothing | Latest::Raised | Latest::Probed { .. } => {
                let memory = watch.current_device();
                let pool =
                    if message.starts_with(OUT_OF_MEMORY[1]) { PoolKind::PyTorchAsync } else { PoolKind::Unpooled };
                let message = Some(message.split_whitespace().collect::<Vec<_>>().join(" "));
                Failure { message, is_unasked: pool == PoolKind::PyTorchAsync, ..failure(watch, memory, None, pool) }
            }
        };
        watch.report(&verdict(watch, failure)?);
        Some(())
    });
}

fn failure(watch: &Watch, memory: Option<Memory>, bytes: Option<u64>, pool: PoolKind) -> Failure {
    graph::forget_inputs();
    let shape = shapes::take(bytes).filter(|_| bytes.is_some() || pool == PoolKind::PyTorchAsync);
    let bytes = bytes.or(shape.map(|shape| shape.bytes()));
    Failure { shape, ..Failure::new(memory, bytes, pool, stacks::origin(watch.stacks.whole())) }
}

/// `None` for a failure that PyTorch itself will catch, or that has its report already.
fn verdict(watch: &Watch, failure: Failure) -> Option<Occasion> {
    if let Some(Memory::Device(device)) = failure.memory {
        watch.record_on(device, Event::PoolSeen { pool: failure.pool, device });
    }
    let failure = PLAN_SEARCH.own().hold_back(watch, failure);
    if failure.is_none() {
        LATEST.set(Latest::Probed { has_thrown: matches!(LATEST.get(), Latest::Raised) });
    }
    failure.filter(|_| !stacks::has_load_failed()).map(Occasion::Oom)
}

/// The start of a `std::string`, whose first word points to its text in both of libstdc++'s layouts.
///
/// It is read through the kernel, which refuses a bad address: the mangled name does not promise that a later
/// `SourceLocation` will leave the string in this register.
fn read_string(address: usize) -> Option<String> {
    let _safe = SafeIo::begin();
    let mut memory = OwnMemory::open();
    let text = memory.word(address as u64, 0)?;
    memory.text(text, 400)
}
