//! Replaces a function pointer in a loaded module's data.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::each_module;

const PAGE: usize = 4096;

/// Returns whether it could.
///
/// # Safety
/// The module's code can do with the new value whatever it did with the old.
pub unsafe fn replace_word(address: usize, value: usize) -> bool {
    let page = address / PAGE * PAGE;
    let is_sealed = each_module(|module| module.has_data_at(address).then(|| module.is_sealed(page..page + PAGE)));
    let Some(is_sealed) = is_sealed.filter(|_| address.is_multiple_of(size_of::<usize>())) else { return false };
    // SAFETY: the word is aligned and lies in data. Only a page that the loader made read-only is made so again.
    unsafe {
        let protect = |rights| !is_sealed || libc::mprotect(page as *mut _, PAGE, rights) == 0;
        let is_open = protect(libc::PROT_READ | libc::PROT_WRITE);
        if is_open {
            AtomicUsize::from_ptr(address as *mut usize).store(value, SeqCst);
            protect(libc::PROT_READ);
        }
        is_open
    }
}
