//! Which process the samples and the state belong to.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// A child of `vfork` or of a bare `clone` sees all this too, and must leave it alone.
pub static OWNER: AtomicU32 = AtomicU32::new(0);

pub fn is_owner() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}
