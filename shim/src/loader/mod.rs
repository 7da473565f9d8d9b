//! Dealings with the dynamic loader: finding the real functions, and standing in the way of lookups.
//!
//! `dlopen` is not wrapped, since it searches the RUNPATH of its caller.

#[macro_use]
mod rows;

mod bind;
mod bindings;
pub mod dlerror;
mod elf;
mod hook;
mod listing;
mod modules;
mod offer;
mod patch;
pub mod real;
mod unloads;

pub use bind::{bind, in_scope, our_position, path_of, position};
pub use bindings::SLOTS;
pub use hook::{By, Call, Hook, Kind, State, c_name, exists};
pub use listing::{is_listing, leave_listing, on_load};
pub use modules::{Loaded, defining, each_module, generation, is_loaded, is_ours};
pub use offer::offer;
pub use patch::{replace_bindings, replace_symbol, replace_word};
pub use unloads::{closing, epoch, exact_epoch};
