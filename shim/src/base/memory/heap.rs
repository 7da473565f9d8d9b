//! Rust's allocator in the shim: dlmalloc behind one lock, and a map of its own for each large block.
//!
//! The lock is not taken around a fork, since another library's handler may then wait for a thread that needs it. A child
//! that inherits it held starts a new heap, and leaves the blocks of the old one alone.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{RefCell, UnsafeCell};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use dlmalloc::Dlmalloc;

use super::pages::{PAGE, Pages};
use super::reserve::Reserve;
use crate::base::threads::wait_until;
use crate::base::{faults, guard};

const SMALLEST_LARGE_BLOCK: usize = 256 << 10;
pub const NO_MEMORY: &str =
    "whyoom: there is no memory left for it, so this process is no longer watched; the job runs on\n";

#[global_allocator]
static HEAP: Heap =
    Heap { is_locked: AtomicBool::new(false), process: AtomicU32::new(0), blocks: UnsafeCell::new(Blocks::new(0)) };

struct Heap {
    is_locked: AtomicBool,
    /// The process whose threads take the lock.
    process: AtomicU32,
    blocks: UnsafeCell<Blocks>,
}

// SAFETY: the cell is used only under the lock.
unsafe impl Sync for Heap {}

struct Blocks {
    small: Dlmalloc<Source>,
    /// Counts the heaps that forks have left behind. It is written in the byte after each small block.
    generation: u8,
}

impl Blocks {
    const fn new(generation: u8) -> Blocks {
        Blocks { small: Dlmalloc::new_with_allocator(Source(RefCell::new(Reserve::new()))), generation }
    }

    fn reserve(&mut self) -> &mut Reserve {
        self.small.allocator_mut().0.get_mut()
    }
}

struct Source(RefCell<Reserve>);

// SAFETY: it hands out whole pages that nothing else uses, and unmaps only what dlmalloc gives back.
unsafe impl dlmalloc::Allocator for Source {
    fn alloc(&self, bytes: usize) -> (*mut u8, usize, u32) {
        let pages = Pages::map(bytes).or_else(|| self.0.borrow_mut().take(bytes)).unwrap_or(Pages::NONE);
        (pages.pointer(), pages.bytes, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, start: *mut u8, bytes: usize, kept: usize) -> bool {
        self.free(start.wrapping_add(kept), bytes - kept)
    }

    fn free(&self, start: *mut u8, bytes: usize) -> bool {
        Pages { start: start as usize, bytes }.unmap();
        true
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

impl Heap {
    fn try_lock(&self) -> bool {
        !self.is_locked.load(Relaxed) && !self.is_locked.swap(true, Acquire)
    }

    #[inline]
    fn with<T>(&self, work: impl FnOnce(&mut Blocks) -> T) -> T {
        if self.process.load(Relaxed) == 0 {
            self.process.store(std::process::id(), Relaxed);
        }
        if !self.try_lock() {
            self.wait();
        }
        // SAFETY: the lock is held.
        let blocks = unsafe { &mut *self.blocks.get() };
        let (result, is_spent) = (work(blocks), blocks.reserve().is_spent);
        self.is_locked.store(false, Release);
        if is_spent {
            guard::stop(NO_MEMORY);
        }
        result
    }

    /// Another library's handler of a fork may reach a hook before `in_child` has run.
    #[cold]
    fn wait(&self) {
        let has_spun = (0..200).inspect(|_| std::hint::spin_loop()).any(|_| self.try_lock());
        while !has_spun && !wait_until(Duration::from_secs(1), || self.try_lock()) {
            if self.process.load(Relaxed) != std::process::id() {
                in_child();
            }
        }
    }
}

/// Whether a signal handler may allocate. It may not if it has stopped its thread inside the allocator.
pub fn is_free_for_a_handler() -> bool {
    wait_until(Duration::from_millis(100), || !HEAP.is_locked.load(Relaxed))
}

pub fn in_child() {
    HEAP.process.store(std::process::id(), Relaxed);
    if HEAP.is_locked.load(Relaxed) {
        // SAFETY: the thread that held the lock does not exist here, and this is the only one.
        unsafe { HEAP.blocks.get().write(Blocks::new((*HEAP.blocks.get()).generation.wrapping_add(1))) };
        HEAP.is_locked.store(false, Release);
        with_reserve(Reserve::refill);
    }
}

/// `work` must not allocate.
pub fn with_reserve<T>(work: impl FnOnce(&mut Reserve) -> T) -> T {
    HEAP.with(|blocks| work(blocks.reserve()))
}

fn is_large(layout: Layout) -> bool {
    layout.size() >= SMALLEST_LARGE_BLOCK && layout.align() <= PAGE
}

fn pages_of(block: *mut u8, layout: Layout) -> Pages {
    Pages { start: block as usize, bytes: layout.size().next_multiple_of(PAGE) }
}

// SAFETY: a block's layout tells whether it is dlmalloc's or a map, and it goes back to the same place.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        faults::count_an_allocation();
        let bytes = layout.size();
        if is_large(layout) {
            let pages = Pages::map(bytes).or_else(|| with_reserve(|reserve| reserve.take(bytes)));
            let counted = pages.inspect(|_| with_reserve(|reserve| reserve.count(bytes, 1)));
            return counted.map_or(ptr::null_mut(), |pages| pages.pointer());
        }
        // SAFETY: the caller's promise, and the block has one more byte than the caller will use.
        self.with(|blocks| unsafe {
            let block = blocks.small.malloc(bytes + 1, layout.align());
            if !block.is_null() {
                block.add(bytes).write(blocks.generation);
            }
            block
        })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise. New pages are zeros already.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && !is_large(layout) {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let bytes = layout.size();
        if is_large(layout) {
            pages_of(block, layout).unmap();
            return with_reserve(|reserve| reserve.count(bytes, -1));
        }
        // SAFETY: the caller's promise, and `alloc` wrote the byte that says which heap the block is from.
        self.with(|blocks| unsafe {
            if block.add(bytes).read() == blocks.generation {
                blocks.small.free(block, bytes + 1, layout.align());
            }
        })
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise covers the new layout, and a failure leaves the old block as it was.
        unsafe {
            let (new, mut pages) = (Layout::from_size_align_unchecked(bytes, layout.align()), pages_of(old, layout));
            if is_large(layout) && is_large(new) && pages.resize(bytes) {
                with_reserve(|reserve| (reserve.count(bytes, 1), reserve.count(layout.size(), -1)));
                return pages.pointer();
            }
            let block = self.alloc(new);
            if !block.is_null() {
                ptr::copy_nonoverlapping(old, block, layout.size().min(bytes));
                self.dealloc(old, layout);
            }
            block
        }
    }
}
