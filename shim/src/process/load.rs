//! The library's constructor.

use super::parts::PARTS;
use super::{endings, escapes, forks};
use crate::base::{faults, guard, settings, stderr};
use crate::{loader, watch};

/// Runs in every process that inherits the preload, shells too, so it starts no thread unless CUDA is in use already.
/// Other libraries' constructors may reach the hooks before this has run.
extern "C" fn on_load() {
    loader::on_load();
    if is_a_second_copy() {
        return guard::stop("");
    }
    guard::protect(|| {
        guard::set_panic_hook();
        stderr::on_load();
        forks::register();
        watch::install(PARTS);
        PARTS.iter().for_each(|part| part.on_load());
        if settings::SETTINGS.config.host {
            endings::register();
        }
        // Another library's constructor may have used CUDA already.
        if watch::current().is_some() {
            PARTS.iter().for_each(|part| part.on_first_use_of_cuda());
        }
        escapes::on_load();
        faults::on_load();
    });
}

// SAFETY: the name is this library's alone.
#[unsafe(export_name = "whyoom_is_loaded")]
static IS_LOADED: bool = true;

/// Of two copies of this library, the first sees every call and passes it on to the second.
fn is_a_second_copy() -> bool {
    loader::each_module(|module| module.symbol(c"whyoom_is_loaded").map(|_| !module.is_ours())).unwrap_or(false)
}

// SAFETY: the loader calls each entry of this section as a C function, which `on_load` is.
#[unsafe(link_section = ".init_array")]
#[used]
static ON_LOAD: extern "C" fn() = on_load;
