//! Anonymous maps. The kernel is asked directly, so that no hook takes them for the job's.

use crate::base::errno::Errno;
use crate::base::faults;

pub const PAGE: usize = 4096;

/// Whole pages that nothing else refers to. They take no RAM until they are used.
pub struct Pages {
    pub start: usize,
    pub bytes: usize,
}

impl Pages {
    pub const NONE: Pages = Pages { start: 0, bytes: 0 };

    pub fn map(bytes: usize) -> Option<Pages> {
        let bytes = bytes.checked_next_multiple_of(PAGE).filter(|_| !faults::is_memory_gone())?;
        let (rights, _errno) = (libc::PROT_READ | libc::PROT_WRITE, Errno::keep());
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous map touches nothing that exists.
        let start = unsafe { libc::syscall(libc::SYS_mmap, 0usize, bytes, rights, flags, -1, 0usize) };
        Some(Pages { start: start.try_into().ok()?, bytes })
    }

    /// The pages keep their content, and may move. Returns whether it worked.
    pub fn resize(&mut self, bytes: usize) -> bool {
        if self.bytes == 0 {
            return Pages::map(bytes).map(|pages| *self = pages).is_some();
        } else if bytes > self.bytes && faults::is_memory_gone() {
            return false;
        }
        let (bytes, _errno) = (bytes.next_multiple_of(PAGE), Errno::keep());
        // SAFETY: nothing else refers to the pages, and a call that fails leaves them as they were.
        let start = unsafe { libc::syscall(libc::SYS_mremap, self.start, self.bytes, bytes, libc::MREMAP_MAYMOVE) };
        usize::try_from(start).map(|start| *self = Pages { start, bytes }).is_ok()
    }

    pub fn split_off(&mut self, bytes: usize) -> Option<Pages> {
        let bytes = bytes.checked_next_multiple_of(PAGE)?;
        self.bytes = self.bytes.checked_sub(bytes)?;
        Some(Pages { start: self.start + self.bytes, bytes })
    }

    pub fn unmap(self) {
        if self.bytes > 0 {
            let _errno = Errno::keep();
            // SAFETY: nothing else refers to the pages.
            unsafe { libc::syscall(libc::SYS_munmap, self.start, self.bytes) };
        }
    }

    pub fn pointer(&self) -> *mut u8 {
        self.start as *mut u8
    }
}
