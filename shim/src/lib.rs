//! libwhyoom.so: the hooks, and all the unsafe code that they need.
//!
//! The layers are, from the bottom: `base`, `loader`, `python`, `stacks`, `watch`, `hooks` and `process`. None imports from
//! one above it.

#[macro_use]
mod base;
#[macro_use]
mod loader;

mod hooks;
mod process;
mod python;
mod stacks;
mod watch;

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
compile_error!("the shim needs Linux with glibc on x86-64");
