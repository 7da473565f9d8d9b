//! Memory for the shim to go on with when `malloc` fails, which is just when it has a report to write. Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use linked_list_allocator::Heap;

use crate::unnoticed::try_lock_for;

const BYTES: usize = 6 << 20;
const LARGEST_BLOCK: usize = 1 << 20;
/// Addresses that are given back while a report is made, so that under `ulimit -v` a small file can still be mapped.
const BALLAST: usize = 6 << 20;

static START: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());
static BALLAST_START: AtomicUsize = AtomicUsize::new(0);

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

fn keep(place: &AtomicUsize, bytes: usize, rights: i32) {
    if let Some(start) = (place.load(SeqCst) == 0).then(|| map(bytes, rights)).flatten()
        && place.compare_exchange(0, start, SeqCst, SeqCst).is_err()
    {
        unmap(start, bytes);
    }
}

/// Returns whether there is a reserve. Its pages cost nothing until they are used.
pub fn prepare() -> bool {
    keep(&START, BYTES, libc::PROT_READ | libc::PROT_WRITE);
    keep(&BALLAST_START, BALLAST, libc::PROT_NONE);
    START.load(SeqCst) != 0
}

/// No new work is then begun.
pub fn is_low() -> bool {
    USED.load(SeqCst) > BYTES / 3
}

pub fn with_room(work: impl FnOnce()) {
    Some(BALLAST_START.swap(0, SeqCst)).filter(|&start| start != 0).inspect(|&start| unmap(start, BALLAST));
    work();
    prepare();
}

/// The job's thread may have little stack, and no more can be mapped.
pub fn on_spare_stack(work: impl FnOnce()) {
    let mut stack: Vec<u128> = Vec::new();
    if stack.try_reserve_exact(LARGEST_BLOCK / size_of::<u128>()).is_ok() {
        let work = || panic::catch_unwind(AssertUnwindSafe(work));
        // SAFETY: the memory is aligned to 16, it outlives the call, and no panic leaves it.
        unsafe { psm::on_stack(stack.as_mut_ptr().cast(), LARGEST_BLOCK, work) }
            .unwrap_or_else(|it| panic::resume_unwind(it));
    }
}

/// A forked child may have inherited the lock held.
fn with_heap<T>(work: impl FnOnce(&mut Heap) -> T) -> Option<T> {
    let start = Some(START.load(SeqCst)).filter(|&start| start != 0)?;
    let mut heap = try_lock_for(&HEAP, Duration::from_secs(1))?;
    if heap.size() == 0 {
        // SAFETY: the map is this long, is never unmapped, and has no other use.
        unsafe { heap.init(start as *mut u8, BYTES) };
    }
    let result = work(&mut heap);
    USED.store(heap.used(), SeqCst);
    Some(result)
}

fn is_reserved(block: *mut u8) -> bool {
    let start = START.load(SeqCst);
    start != 0 && (block as usize).wrapping_sub(start) < BYTES
}

#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    let block = (layout.size() <= LARGEST_BLOCK).then(|| with_heap(|heap| heap.allocate_first_fit(layout).ok()));
    block.flatten().flatten().map_or(ptr::null_mut(), NonNull::as_ptr)
}

// SAFETY: each block comes from one of two sound allocators, and goes back to the same one by its address.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { from_reserve(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match is_reserved(block) {
                true => _ = with_heap(|heap| heap.deallocate(NonNull::new_unchecked(block), layout)),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise covers the new layout, and a `realloc` that fails leaves the old block as it was.
        unsafe {
            let block = if is_reserved(old) { ptr::null_mut() } else { System.realloc(old, layout, bytes) };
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
