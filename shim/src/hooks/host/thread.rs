//! A thread's count of the bytes that it allocates.

use std::cell::Cell;

use whyoom_track::sampling::stride::Stride;

use crate::base::arch;

per_thread! {
    // SAFETY: all zeros is a thread that has counted nothing.
    pub static THREAD: ThreadCounts = unsafe { std::mem::zeroed() };
}
#[repr(C)]
pub struct ThreadCounts {
    /// First, where the hooks in assembly expect it.
    pub heap: Count,
    /// The large requests among CPython's go on to `malloc`, and would take half of its samples if they shared a count.
    pub objects: Count,
    is_locked_out: Cell<bool>,
}

#[repr(transparent)]
pub struct Count(Cell<Stride>);

pub const OBJECT_COUNT: usize = std::mem::offset_of!(ThreadCounts, objects);

const _: () = assert!(std::mem::offset_of!(Stride, left) == 0);

impl Count {
    /// Whether the block is certainly not sampled. It is then counted.
    #[inline(always)]
    pub fn passes(&self, bytes: usize) -> bool {
        // SAFETY: only this thread has the cell, and no other reference into it exists meanwhile.
        let left = unsafe { &mut (*self.0.as_ptr()).left };
        left.checked_sub(bytes as u64).map(|less| *left = less).is_some()
    }

    /// Samples nothing of what `work` allocates, and returns its bytes too.
    pub fn apart<T>(&self, work: impl FnOnce() -> T) -> (T, u64) {
        let (before, mut endless) = (self.0.get(), self.0.get());
        endless.left = u64::MAX;
        self.0.set(endless);
        (work(), u64::MAX - self.0.replace(before).left)
    }

    pub fn weigh(&self, bytes: u64, width: u64) -> u64 {
        let mut stride = self.0.get();
        let weight = stride.take(bytes, width, seed);
        self.0.set(stride);
        weight
    }
}

impl ThreadCounts {
    #[inline(always)]
    pub fn own() -> &'static ThreadCounts {
        // SAFETY: the cell is never set as a whole. It lasts as long as the thread, which a reference to cells cannot leave.
        unsafe { &*THREAD.as_ptr() }
    }

    /// It must not take the heap's lock now.
    pub fn is_locked_out(&self) -> bool {
        self.is_locked_out.get()
    }

    pub fn lock_out(&self, is_locked_out: bool) {
        self.is_locked_out.set(is_locked_out);
    }

    /// `None` if it is locked out already. `work` must not unwind.
    pub fn locking_out<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        if self.is_locked_out.replace(true) {
            return None;
        }
        let result = work();
        self.lock_out(false);
        Some(result)
    }

    /// Workers that are forked alike would otherwise sample alike.
    pub fn in_child(&self) {
        self.heap.0.take();
        self.objects.0.take();
        self.lock_out(false);
    }
}

/// It calls nothing, since the first `malloc` may come before the C library is ready.
pub fn seed() -> u64 {
    arch::ticks() ^ (THREAD.as_ptr() as u64).rotate_left(32)
}
