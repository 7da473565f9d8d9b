//! `mmap` and its kin: anonymous memory, CPython's arenas, and files in `/dev/shm`.

use std::ffi::c_int;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_SHARED, MREMAP_FIXED, PROT_WRITE};
use whyoom_report::Source;
use whyoom_track::frames::is_cuda_itself;
use whyoom_track::sampling::heap::Sample;

use super::malloc::Row;
use super::sampler::{SAMPLER, enter};
use super::samples::taken;
use super::thread::ThreadCounts;
use super::{callers, failure, objects, probes, stages};
use crate::base::arch::Entry;
use crate::base::errno::Errno;
use crate::base::settings::now;
use crate::loader;
use crate::loader::real::Next;

const FAILED: usize = usize::MAX;
const PAGE: usize = 4096;
/// Up to Python 3.9, and after.
const ARENA_SIZES: [usize; 2] = [256 << 10, 1 << 20];

static MMAP: Next = Next::new(c"mmap");
static MMAP64: Next = Next::new(c"mmap64");
static MUNMAP: Next = Next::new(c"munmap");
static MREMAP: Next = Next::new(c"mremap");
static FALLOCATE: Next = Next::new(c"posix_fallocate");
static FALLOCATE64: Next = Next::new(c"posix_fallocate64");

pub static MAPS: &[Row] = &[
    Row { next: &MUNMAP, hook: munmap },
    Row { next: &MREMAP, hook: mremap },
    Row { next: &MMAP, hook: mmap },
    Row { next: &MMAP64, hook: mmap64 },
];

export!(mmap, choose_map, MMAP);
export!(mmap64, choose_map, MMAP64);
export!(munmap, before_unmap, MUNMAP);
export!(mremap, choose_remap, MREMAP);
export!(posix_fallocate, choose_fallocate, FALLOCATE);
export!(posix_fallocate64, choose_fallocate, FALLOCATE64);

extern "C" fn choose_map(next: &'static Next, entry: &Entry) -> usize {
    let ([_, bytes, rights, flags, ..], caller) = (entry.arguments, entry.return_address);
    let (has, is_writable) = (|flag: c_int| flags as c_int & flag != 0, rights as c_int & PROT_WRITE != 0);
    if callers::is_unsafe(caller) {
        return next.address();
    }
    if has(MAP_FIXED) {
        forget(entry.arguments[0], bytes);
    }
    let is_pythons = callers::is_python(caller) && has(MAP_ANONYMOUS) && !has(MAP_SHARED);
    let wrapper = match () {
        _ if is_pythons && has(MAP_NORESERVE) => map::<FOR_MIMALLOC>,
        _ if is_pythons && ARENA_SIZES.contains(&bytes) => map::<ARENA>,
        _ if is_writable && has(MAP_ANONYMOUS) && !is_drivers(caller, bytes) => map::<ANONYMOUS>,
        _ if is_writable && has(MAP_SHARED) && !has(MAP_ANONYMOUS) => map::<SHARED_FILE>,
        _ => return next.address(),
    };
    wrapper as usize
}

/// What CUDA maps is pinned, managed or device memory, which the ledger has.
fn is_drivers(caller: usize, bytes: usize) -> bool {
    let mut is_drivers = false;
    if bytes >= 16 * PAGE && SAMPLER.get().is_some() || bytes >= 256 * PAGE {
        enter(caller, || {
            let path = loader::path_of(caller).unwrap_or_default();
            is_drivers = path.to_string_lossy().rsplit('/').next().is_some_and(is_cuda_itself);
        });
    }
    is_drivers
}

const ANONYMOUS: u8 = 0;
const SHARED_FILE: u8 = 1;
const ARENA: u8 = 2;
const FOR_MIMALLOC: u8 = 3;

extern "C" fn map<const KIND: u8>(
    at: usize,
    bytes: usize,
    rights: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> usize {
    type Mmap = unsafe extern "C" fn(usize, usize, c_int, c_int, c_int, i64) -> usize;
    // SAFETY: the job's own call, passed on.
    let address = unsafe { MMAP.get::<Mmap>()(at, bytes, rights, flags, file, offset) };
    let count = |source| {
        let bytes = bytes.next_multiple_of(PAGE);
        if !ThreadCounts::own().heap.passes(bytes) {
            taken(source, address, bytes, 0);
        }
    };
    match KIND {
        _ if address == FAILED => {}
        ANONYMOUS => count(Source::Mmap),
        ARENA => objects::arena_taken(bytes as u64),
        FOR_MIMALLOC => objects::mimalloc_seen(bytes as u64),
        _ => {
            let errno = Errno::keep();
            let Some(allocated) = probes::allocated_in_shared_memory(file) else { return address };
            let missing = (bytes as u64).saturating_sub(allocated);
            let is_short = probes::shared_memory().is_some_and(|space| missing > space.bytes - space.used_bytes);
            drop(errno);

            if is_short && flags & MAP_NORESERVE == 0 {
                failure::of_shared_map(missing);
            }
            count(Source::SharedMemory);
        }
    }
    address
}

fn forget(start: usize, bytes: usize) {
    // Such a call fails, and unmaps nothing.
    let bytes = bytes.checked_next_multiple_of(PAGE).filter(|_| start.is_multiple_of(PAGE));
    if let Some((sampler, bytes)) = SAMPLER.get().zip(bytes) {
        sampler.with_heap(|heap| heap.unmap(start, bytes as u64));
    }
}

extern "C" fn before_unmap(next: &'static Next, entry: &Entry) -> usize {
    let ([start, bytes, ..], caller) = (entry.arguments, entry.return_address);
    if !callers::is_unsafe(caller) {
        let was_sampled = || SAMPLER.get().and_then(|sampler| sampler.with_heap(|heap| heap.map_at(start))?).is_some();
        if callers::is_python(caller) && ARENA_SIZES.contains(&bytes) && !was_sampled() {
            stages::arena_returned(bytes as u64);
        }
        forget(start, bytes);
    }
    next.address()
}

extern "C" fn choose_remap(next: &'static Next, entry: &Entry) -> usize {
    if callers::is_unsafe(entry.return_address) { next.address() } else { remap as *const () as usize }
}

/// Only a map that is a sample is followed, and it is then exact.
extern "C" fn remap(old: usize, old_bytes: usize, bytes: usize, flags: c_int, to: usize) -> usize {
    let source = SAMPLER.get().and_then(|sampler| sampler.with_heap(|heap| heap.map_at(old))?);
    forget(old, old_bytes);
    if flags & MREMAP_FIXED != 0 {
        forget(to, bytes);
    }
    // SAFETY: the job's own call, passed on. The last argument is read only where the flags say that it was given.
    let address = unsafe {
        MREMAP.get::<unsafe extern "C" fn(usize, usize, usize, c_int, ...) -> usize>()(old, old_bytes, bytes, flags, to)
    };
    if let Some((source, sampler)) = source.zip(SAMPLER.get()) {
        let (address, bytes) = if address == FAILED { (old, old_bytes as u64) } else { (address, bytes as u64) };
        enter(0, || {
            let sample = Sample::new(source, bytes, bytes, sampler.stacks.for_sample(), now());
            sampler.with_heap(|heap| heap.add(address, sample));
        });
    }
    address
}

extern "C" fn choose_fallocate(_: &'static Next, _: &Entry) -> usize {
    fallocate as *const () as usize
}

/// PyTorch finds out this way whether a batch will fit.
extern "C-unwind" fn fallocate(file: c_int, offset: i64, bytes: i64) -> c_int {
    // SAFETY: the job's own call, passed on.
    let status =
        unsafe { FALLOCATE.get::<unsafe extern "C-unwind" fn(c_int, i64, i64) -> c_int>()(file, offset, bytes) };
    let _errno = Errno::keep();
    if status == libc::ENOSPC && probes::allocated_in_shared_memory(file).is_some() {
        failure::of_shared_file(bytes as u64);
    }
    status
}
