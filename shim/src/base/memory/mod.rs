//! The shim's own memory. None of it comes from the job's `malloc`, which would reserve 64 MiB of addresses for the watcher
//! thread, and which fails just when there is a report to write.
//!
//! Rust aborts when an allocation fails, so none may. Work that needs much calls `secure` first, and is left undone if that
//! fails. Everything else is covered by the reserve, and the watching ends before the reserve is used up.

mod heap;
mod pages;
mod reserve;

use std::panic::{self, AssertUnwindSafe};

use pages::Pages;

pub use heap::{NO_MEMORY, in_child, is_free_for_a_handler};

/// Demangling a C++ name recurses deeply, and NVML runs on this stack too.
const STACK_BYTES: usize = 4 << 20;
const SMALLEST_STACK_BYTES: usize = 512 << 10;

/// Sets the reserve aside, or fills it up again. Returns whether there is enough of it to begin new work.
pub fn prepare() -> bool {
    reserve::is_full() || heap::with_reserve(|reserve| reserve.refill())
}

/// Runs `work` with a part of the reserve given back, so that under `ulimit -v` a small file can still be mapped.
pub fn with_addresses(bytes: usize, work: impl FnOnce()) {
    heap::with_reserve(|reserve| reserve.lend(bytes)).into_iter().for_each(Pages::unmap);
    work();
    prepare();
}

/// While it lives, the shim can allocate what was secured, whatever the job takes meanwhile.
pub struct Spare {
    slot: usize,
    shortage: Option<usize>,
}

/// Secures `least` bytes, and as much of `more` as leaves the job's other threads the most of what is left.
pub fn secure(least: usize, more: usize) -> Option<Spare> {
    let mut extras = std::iter::successors(Some(more), |&more| (more > 0).then_some((more / 4) & !0xf_ffff));
    let (mut pages, extra) = extras.find_map(|extra| Some((Pages::map(least.saturating_add(4 * extra))?, extra)))?;
    pages.split_off(3 * extra).into_iter().for_each(Pages::unmap);
    let slot = heap::with_reserve(|reserve| reserve.add_spare(pages))?;
    Some(Spare { slot, shortage: (extra < more).then_some(extra) })
}

impl Spare {
    /// How much of `more` there is, if that is not all of it.
    pub fn shortage(&self) -> Option<usize> {
        self.shortage
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        heap::with_reserve(|reserve| reserve.remove_spare(self.slot));
    }
}

/// The job's thread may have as little as 16 KiB of stack. `None` if there is no memory for another.
pub fn on_own_stack<T>(work: impl FnOnce() -> T) -> Option<T> {
    let stack = Pages::map(STACK_BYTES).or_else(|| heap::with_reserve(|it| it.lend(SMALLEST_STACK_BYTES)))?;
    // SAFETY: the pages are aligned, they outlive the call, and no panic leaves them.
    let result = unsafe { psm::on_stack(stack.pointer(), stack.bytes, || panic::catch_unwind(AssertUnwindSafe(work))) };
    stack.unmap();
    prepare();
    Some(result.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}
