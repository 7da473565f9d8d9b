//! Dealings with the dynamic loader: finding the real functions, and standing in the way of lookups.
//!
//! `dlopen` is not wrapped, since it searches the RUNPATH of its caller.

mod bind;
mod dlerror;
mod dlsym;
mod elf;
mod listing;
mod modules;
mod patch;
mod real;
mod unloads;

pub use bind::{Bindings, bind, path_of};
pub use dlerror::keeping_dlerror;
pub use listing::{is_listing, leave_listing, on_load};
pub use modules::{Loaded, defining, each_module, generation, is_loaded, is_ours};
pub use patch::{replace_bindings, replace_symbol, replace_word};
pub use real::{Next, has_sanitizer};
pub use unloads::{epoch, exact_epoch};
