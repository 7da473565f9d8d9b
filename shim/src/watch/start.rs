//! The first sign of CUDA starts the watching.

use whyoom_explain::stored::roll;

use super::exit;
use super::parts::parts;
use super::state::{WATCH, Watch, current, observe_if_started};
use crate::base::guard::{protect, set_panic_hook, stop};
use crate::base::memory;
use crate::base::safe_io::SafeIo;
use crate::base::settings::SETTINGS;
use crate::python::{self, Listener};

/// For a sign that the process uses CUDA: it starts the watching if need be.
#[inline]
pub fn observe<T>(work: impl FnOnce(&'static Watch) -> T) -> Option<T> {
    protect(|| current().or_else(start).map(work))?
}

#[cold]
fn start() -> Option<&'static Watch> {
    if !memory::prepare() {
        stop(memory::NO_MEMORY);
        return None;
    }
    let watch = Watch::default();
    python::tell_of_freed_code(Listener::Devices, |code| _ = observe_if_started(|watch| watch.forget_code(code)));
    if watch.recorder.is_on() {
        watch.books.ledger().journal.start();
    }
    let (watch, is_first) = WATCH.start(watch);
    if is_first {
        set_panic_hook();
        exit::register_exit();
        sign_the_roll();
        parts().for_each(|part| part.on_first_use_of_cuda());
    }
    Some(watch)
}

fn sign_the_roll() {
    let _safe = SafeIo::begin();
    roll::sign(&SETTINGS.folder, SETTINGS.started);
}
