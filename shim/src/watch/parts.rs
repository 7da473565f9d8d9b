//! How the hooks above are told of what happens to the process.

use std::ffi::CStr;
use std::sync::OnceLock;

use whyoom_track::framework::Framework;
use whyoom_track::ledger::Snapshot;

use super::state::Watch;
use crate::loader::Hook;

/// A set of hooks, such as one framework's. The layers below it reach it only through this, and `process::parts` lists all.
#[allow(unused_variables)]
pub trait Part: Sync {
    /// Its tables, for `dlsym` and `dlclose`.
    fn hooks(&self) -> &'static [&'static [&'static Hook]] {
        &[]
    }

    /// It runs in every process that inherits the preload, shells too, so it starts no thread and keeps no file open.
    fn on_load(&self) {}

    fn on_first_use_of_cuda(&self) {}

    /// Python is about to call the function that starts an extension module.
    fn on_import(&self, function: &CStr, address: usize) {}

    /// A `longjmp` may be leaving the frames of hooks, with no clean-up.
    fn on_jump(&self) {}

    fn before_fork(&self) {}

    fn in_parent(&self) {}

    /// Every `PerProcess` is empty by now.
    fn in_child(&self) {}

    /// Whether the framework will call a hook with the GIL held, as it raises the OOM that this thread has met.
    fn will_raise(&self) -> bool {
        false
    }

    /// Whether it will do so as it hands Python the tensor that this thread is making.
    fn will_return_a_tensor(&self, watch: &Watch) -> bool {
        false
    }

    /// Whether this release of the framework has a pool that cannot be seen into.
    fn is_opaque(&self, framework: Framework) -> bool {
        false
    }

    /// What a report cannot show.
    fn notes(&self, snapshot: &Snapshot) -> Vec<String> {
        Vec::new()
    }

    /// Python is ending on an exception, with these classes and messages. It is not called under `protect`.
    fn on_uncaught_exception(&self, words: &str) {}

    /// The process is exiting with an error.
    fn on_failing_exit(&self, watch: &Watch) {}
}

static INSTALLED: OnceLock<&[&dyn Part]> = OnceLock::new();

pub fn install(parts: &'static [&'static dyn Part]) {
    _ = INSTALLED.set(parts);
}

/// None before the library's constructor has run.
pub fn parts() -> impl Iterator<Item = &'static dyn Part> {
    INSTALLED.get().copied().unwrap_or_default().iter().copied()
}

pub fn is_opaque(framework: Framework) -> bool {
    parts().any(|part| part.is_opaque(framework))
}
