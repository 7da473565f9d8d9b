//! Replaces a function pointer in a loaded module's data, or a symbol in its table.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::modules::{Loaded, each_module};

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

/// Makes every later lookup in the module at this position give `function`. Returns whether it could.
///
/// # Safety
/// `function` can be called as the symbol's own could.
pub unsafe fn replace_symbol(position: usize, name: &CStr, function: usize) -> bool {
    let found = each_module(|it| (it.position == position).then(|| Some((it.value_of_symbol(name)?, it.base())))?);
    let Some(((address, flags), base)) = found else { return false };
    let right = |flag, right| if flags & flag != 0 { right } else { 0 };
    let rights = libc::PROT_READ | right(libc::PF_W, libc::PROT_WRITE) | right(libc::PF_X, libc::PROT_EXEC);
    // SAFETY: the word is aligned and lies in the table. The page loses no right, and gets its own back.
    unsafe {
        let protect = |rights| libc::mprotect((address / PAGE * PAGE) as *mut _, PAGE, rights) == 0;
        let is_open = protect(rights | libc::PROT_WRITE);
        if is_open {
            AtomicUsize::from_ptr(address as *mut usize).store(function.wrapping_sub(base), SeqCst);
            protect(rights);
        }
        is_open
    }
}

/// Binds whatever is bound to the first of a pair to the second, in the order of the pairs.
///
/// # Safety
/// The second can be called as the first could.
pub unsafe fn replace_bindings(changes: &[(usize, usize)], is_meant: impl Fn(&Loaded) -> bool) {
    let mut words = Vec::new();
    each_module(|module| {
        let bindings = (!changes.is_empty() && is_meant(module)).then(|| module.bindings()).into_iter().flatten();
        words.extend(bindings.filter_map(|(word, now)| Some((changes.iter().position(|it| it.0 == now)?, word))));
        None::<()>
    });
    words.sort_unstable();
    // SAFETY: the caller's promise.
    words.into_iter().for_each(|(index, word)| _ = unsafe { replace_word(word, changes[index].1) });
}
