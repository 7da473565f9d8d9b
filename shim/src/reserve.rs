//! Memory for the shim to go on with when `malloc` fails, which is just when it has a report to write. Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use linked_list_allocator::Heap;

use crate::unnoticed::try_lock_for;
use crate::{faults, watch};

const BYTES: usize = 6 << 20;
const STACK_BYTES: usize = 1 << 20;
/// Addresses that are given back while a report is made, so that under `ulimit -v` a small file can still be mapped.
const BALLAST: usize = 6 << 20;
const NO_MEMORY: &str =
    "whyoom: there is no memory left for it, so this process is no longer watched; the job runs on\n";

/// It is there from the first use of CUDA or the first sample.
static STANDING: Region = Region::new();
/// It is there while a report is made, which may take far more.
static SPARE: Region = Region::new();
static SPARE_USERS: AtomicUsize = AtomicUsize::new(0);
static BALLAST_START: AtomicUsize = AtomicUsize::new(0);

/// Its pages cost nothing until they are used.
struct Region {
    start: AtomicUsize,
    bytes: AtomicUsize,
    used: AtomicUsize,
    heap: Mutex<Heap>,
}

impl Region {
    const fn new() -> Region {
        let (start, bytes, used) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
        Region { start, bytes, used, heap: Mutex::new(Heap::empty()) }
    }

    /// A forked child may have inherited the lock held.
    fn lock(&self) -> Option<MutexGuard<'_, Heap>> {
        try_lock_for(&self.heap, Duration::from_millis(100))
    }

    /// Returns whether it is there.
    fn open(&self, bytes: usize) -> bool {
        let Some(_lock) = self.lock() else { return false };
        if let Some(start) =
            (self.start.load(SeqCst) == 0).then(|| map(bytes, libc::PROT_READ | libc::PROT_WRITE)).flatten()
        {
            self.bytes.store(bytes, SeqCst);
            self.start.store(start, SeqCst);
        }
        self.start.load(SeqCst) != 0
    }

    fn has(&self, block: *mut u8) -> bool {
        let start = self.start.load(SeqCst);
        start != 0 && (block as usize).wrapping_sub(start) < self.bytes.load(SeqCst)
    }

    fn with_heap<T>(&self, work: impl FnOnce(&mut Heap) -> T) -> Option<T> {
        let mut heap = self.lock()?;
        let start = Some(self.start.load(SeqCst)).filter(|&start| start != 0)?;
        if heap.size() == 0 {
            // SAFETY: the map is this long and has no other use. Once it has a heap it is never unmapped.
            unsafe { heap.init(start as *mut u8, self.bytes.load(SeqCst)) };
        }
        let result = work(&mut heap);
        self.used.store(heap.used(), SeqCst);
        Some(result)
    }
}

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

/// The kernel is asked directly, so that no hook takes these for the job's.
fn map(bytes: usize, rights: i32) -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous map touches nothing that exists.
    usize::try_from(unsafe { libc::syscall(libc::SYS_mmap, 0usize, bytes, rights, flags, -1, 0usize) }).ok()
}

fn unmap(start: usize, bytes: usize) {
    // SAFETY: the callers pass a map of their own that nothing refers to.
    unsafe { libc::syscall(libc::SYS_munmap, start, bytes) };
}

/// Returns whether there is a reserve.
pub fn prepare() -> bool {
    if let Some(start) = (BALLAST_START.load(SeqCst) == 0).then(|| map(BALLAST, libc::PROT_NONE)).flatten()
        && BALLAST_START.compare_exchange(0, start, SeqCst, SeqCst).is_err()
    {
        unmap(start, BALLAST);
    }
    STANDING.open(BYTES)
}

/// No sample is then taken.
pub fn is_low() -> bool {
    STANDING.used.load(SeqCst) > BYTES / 3
}

pub fn with_room(work: impl FnOnce()) {
    Some(BALLAST_START.swap(0, SeqCst)).filter(|&start| start != 0).inspect(|&start| unmap(start, BALLAST));
    work();
    prepare();
}

/// While it lives, the shim can allocate that much whatever `malloc` says.
pub struct Spare(());

pub fn secure(bytes: usize) -> Option<Spare> {
    SPARE_USERS.fetch_add(1, SeqCst);
    let spare = Some(Spare(())).filter(|_| SPARE.open(bytes));
    spare.or_else(|| (watch::stop(NO_MEMORY), None).1)
}

impl Drop for Spare {
    fn drop(&mut self) {
        let heap = SPARE.lock();
        if SPARE_USERS.fetch_sub(1, SeqCst) == 1 && heap.as_ref().is_some_and(|heap| heap.size() == 0) {
            Some(SPARE.start.swap(0, SeqCst))
                .filter(|&start| start != 0)
                .inspect(|&start| unmap(start, SPARE.bytes.load(SeqCst)));
        }
    }
}

/// The job's thread may have little stack, and no more can be mapped.
pub fn on_spare_stack(work: impl FnOnce()) {
    let mut stack: Vec<u128> = Vec::new();
    if stack.try_reserve_exact(STACK_BYTES / size_of::<u128>()).is_ok() {
        let work = || panic::catch_unwind(AssertUnwindSafe(work));
        // SAFETY: the memory is aligned to 16, it outlives the call, and no panic leaves it.
        unsafe { psm::on_stack(stack.as_mut_ptr().cast(), STACK_BYTES, work) }
            .unwrap_or_else(|it| panic::resume_unwind(it));
    }
}

fn region_of(block: *mut u8) -> Option<&'static Region> {
    [&STANDING, &SPARE].into_iter().find(|region| region.has(block))
}

/// The watching ends while there is still enough for the work that is under way.
#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    let take = |region: &Region| region.with_heap(|heap| heap.allocate_first_fit(layout).ok())?;
    let standing = || (layout.size() <= BYTES / 4 && STANDING.open(BYTES)).then(|| take(&STANDING))?;
    let block = take(&SPARE).or_else(standing);
    if SPARE.used.load(SeqCst) > 0 || STANDING.used.load(SeqCst) > BYTES / 3 * 2 {
        watch::stop(NO_MEMORY);
    }
    block.map_or(ptr::null_mut(), NonNull::as_ptr)
}

// SAFETY: each block comes from one of three sound allocators, and goes back to the same one by its address.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = if faults::is_malloc_to_fail() { ptr::null_mut() } else { unsafe { System.alloc(layout) } };
        if block.is_null() { from_reserve(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match region_of(block) {
                Some(region) => _ = region.with_heap(|heap| heap.deallocate(NonNull::new_unchecked(block), layout)),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise covers the new layout, and a `realloc` that fails leaves the old block as it was.
        unsafe {
            let is_systems = region_of(old).is_none() && !faults::is_malloc_to_fail();
            let block = if !is_systems { ptr::null_mut() } else { System.realloc(old, layout, bytes) };
            if !block.is_null() {
                return block;
            }
            let block = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !block.is_null() {
                ptr::copy_nonoverlapping(old, block, layout.size().min(bytes));
                self.dealloc(old, layout);
            }
            block
        }
    }
}
