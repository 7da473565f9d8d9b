//! Tells who called a hook, with no lock and no call.

use std::ops::Range;
use std::sync::OnceLock;

use crate::loader::{self, Loaded};

/// The addresses of their code.
struct Callers {
    not_safe: OnceLock<Vec<Range<usize>>>,
    python: OnceLock<Range<usize>>,
}

static CALLERS: Callers = Callers { not_safe: OnceLock::new(), python: OnceLock::new() };

fn extent(module: &Loaded) -> Option<Range<usize>> {
    module.ranges().reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
}

/// The loader allocates while its tables are half changed, libgcc while it holds the lock that a stack walk may need, and an
/// allocator maps memory while it holds the lock that `malloc` needs.
pub fn find() {
    let mut ranges = Vec::new();
    loader::each_module(|module| {
        let defines = |name| module.symbol(name).is_some();
        let is_allocator = defines(c"malloc") && !module.is_ours() && !defines(c"gnu_get_libc_version");
        let is_libgcc = module.position > 0 && defines(c"__register_frame_info");
        if is_allocator || is_libgcc || defines(c"__tls_get_addr") {
            ranges.extend(extent(module));
        }
        None::<()>
    });
    _ = CALLERS.not_safe.set(ranges);
    find_python();
}

pub fn is_unsafe(caller: usize) -> bool {
    CALLERS.not_safe.get().is_none_or(|ranges| ranges.iter().any(|range| range.contains(&caller)))
}

pub fn find_python() {
    if let Some(range) = loader::each_module(|module| module.symbol(c"PyMem_SetAllocator").and_then(|_| extent(module)))
    {
        _ = CALLERS.python.set(range);
    }
}

pub fn knows_python() -> bool {
    CALLERS.python.get().is_some()
}

pub fn is_python(caller: usize) -> bool {
    CALLERS.python.get().is_some_and(|range| range.contains(&caller))
}
