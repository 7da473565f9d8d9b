//! Reads the stack at addresses that a wrong rule may have given. The kernel is asked once about each page.
//!
//! The thread's own bounds would not do: a coroutine or a signal handler runs on another stack.

use crate::base::errno::Errno;

const PAGE: usize = 4096;
/// The most that is tried in order to join a page to those that are known.
const WIDEST_GAP: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Pages {
    start: usize,
    end: usize,
}

per_thread! {
    /// Found readable around this thread's latest frames.
    static KNOWN: Pages = Pages { start: 0, end: 0 };
}

pub struct StackReader(Pages);

impl StackReader {
    #[inline]
    pub fn new() -> StackReader {
        StackReader(KNOWN.get())
    }

    /// The address is that of an aligned word.
    #[inline]
    pub fn read(&mut self, address: usize) -> Option<usize> {
        let address = address & !(size_of::<usize>() - 1);
        if !(self.0.start..self.0.end).contains(&address) {
            self.0 = take_in(self.0, address & !(PAGE - 1))?;
        }
        // SAFETY: it is aligned, and in a page that was found readable at or beside this thread's frames. A right rule
        // points into a live frame. Only a wrong one, into a stack that has been freed since, could fault.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}

#[cold]
fn take_in(known: Pages, page: usize) -> Option<Pages> {
    if !is_readable(page) {
        return None;
    }
    let end = page + PAGE;
    let gap = if page < known.start { end..known.start } else { known.end..page };
    let pages = match gap.len() <= WIDEST_GAP && gap.step_by(PAGE).all(is_readable) {
        true => Pages { start: known.start.min(page), end: known.end.max(end) },
        false => Pages { start: page, end },
    };
    KNOWN.set(pages);
    Some(pages)
}

/// Whether eight bytes can be read there. Unlike `mincore` this knows a guard page, and unlike `process_vm_readv` it is
/// allowed in every sandbox.
pub fn is_readable(address: usize) -> bool {
    const NO_SUCH_OPERATION: libc::c_long = -1;
    let _errno = Errno::keep();
    // SAFETY: the kernel copies the mask in, and then refuses the operation, so nothing changes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_SUCH_OPERATION, address, 0usize, 8usize) };
    // A null mask is not read, and the call succeeds.
    address != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}
