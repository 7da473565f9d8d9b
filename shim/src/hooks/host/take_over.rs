//! Gets in front of jemalloc, tcmalloc or mimalloc, wherever it is in `LD_PRELOAD`.
//!
//! One that comes first hides the shim's exports, and each has C++ operators that call no `malloc`. So its own symbols are
//! changed to name the hooks, which settles every later binding, and the bindings that were made already are replaced.

use std::ffi::CStr;

use super::allocator::MALLOC;
use super::malloc::{FAMILY, OPERATORS, Row};
use super::maps::MAPS;
use crate::loader::{self, Loaded};

const KNOWN: [(&CStr, &str); 3] = [(c"mallctl", "jemalloc"), (c"tc_malloc", "tcmalloc"), (c"mi_malloc", "mimalloc")];

fn first_to_define(name: &CStr, is_meant: impl Fn(&Loaded) -> bool) -> Option<usize> {
    loader::each_module(|module| (is_meant(module) && module.symbol(name).is_some()).then_some(module.position))
}

pub fn take_over() {
    let Some(position) = first_to_define(c"malloc", |module| !module.is_ours()) else { return };
    let is_first = |name| first_to_define(name, |_| true) == Some(position);
    // Calls within an executable pass through no binding, so its frees would be missed.
    let known =
        KNOWN.iter().find(|(sign, _)| position > 0 && first_to_define(sign, |it| it.position == position).is_some());
    if let Some((_, name)) = known {
        _ = MALLOC.name.set(name);
        for rows in [FAMILY, OPERATORS, MAPS] {
            redirect(position, &rows.iter().filter(|row| is_first(row.next.name)).collect::<Vec<_>>());
        }
    }
    if is_first(c"malloc") && FAMILY.iter().any(|row| row.next.name == c"malloc" && !is_redirected(position, row)) {
        _ = MALLOC.is_hidden.set(());
    }
}

fn symbol_in(position: usize, row: &Row) -> Option<usize> {
    loader::each_module(|module| (module.position == position).then(|| module.symbol(row.next.name))?)
}

fn is_redirected(position: usize, row: &Row) -> bool {
    symbol_in(position, row).is_some_and(loader::is_ours)
}

/// The rows that free come first, so that to stop half way leaves no block whose free goes unseen.
fn redirect(position: usize, rows: &[&Row]) {
    let mut changes = Vec::new();
    for row in rows {
        let Some(real) = symbol_in(position, row) else { break };
        row.next.set(real);
        // The export of this name may be bound to the allocator's, so the hook's address is taken from our own table.
        let own = loader::each_module(|module| module.is_ours().then(|| module.symbol(row.next.name))?);
        let hook = own.unwrap_or(row.hook as usize);
        // SAFETY: the hook takes the same arguments, and passes them on to `real`.
        if !unsafe { loader::replace_symbol(position, row.next.name, hook) } {
            break;
        }
        changes.push((real, hook));
    }
    // SAFETY: as above.
    unsafe { loader::replace_bindings(&changes, |module| module.position != position && !module.is_ours()) };
}
