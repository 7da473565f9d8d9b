//! libwhyoom.so: the hooks, and all the unsafe code that they need. docs/design.md explains how the parts fit.

#[macro_use]
#[path = "arch/x86_64.rs"]
mod arch;
#[macro_use]
mod hook;
#[macro_use]
mod per_thread;

mod books;
mod cells;
mod cpython;
mod cuda;
mod escapes;
mod faults;
mod fork;
mod holder;
mod host;
mod jumps;
mod loader;
mod memory;
mod pools;
mod python_exit;
mod questions;
mod recorder;
mod reporting;
mod settings;
mod signal;
mod stacks;
mod stderr;
mod unnoticed;
mod watch;

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
compile_error!("the shim needs Linux with glibc on x86-64");

/// Runs in every process that inherits the preload, shells too, so it starts no thread and keeps no file open.
/// Other libraries' constructors may reach the hooks before this has run.
extern "C" fn on_load() {
    loader::on_load();
    if is_a_second_copy() {
        return watch::stop("");
    }
    watch::protect(|| {
        watch::set_panic_hook();
        stderr::on_load();
        signal::install();
        fork::register();
        host::on_load();
        escapes::on_load();
        faults::on_load();
    });
}

// SAFETY: the name is this library's alone.
#[unsafe(export_name = "whyoom_is_loaded")]
static IS_LOADED: bool = true;

/// The first sees every call, and passes it on to the second.
fn is_a_second_copy() -> bool {
    loader::each_module(|module| module.symbol(c"whyoom_is_loaded").map(|_| !module.is_ours())).unwrap_or(false)
}

// SAFETY: the loader calls each entry of this section as a C function, which `on_load` is.
#[unsafe(link_section = ".init_array")]
#[used]
static ON_LOAD: extern "C" fn() = on_load;
