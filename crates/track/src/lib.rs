//! What runs inside a hook: stacks, unwinding, the ledger, samples of the heap, floors and the settings. It does no I/O.

pub mod cells;
pub mod chunk_map;
pub mod config;
pub mod floor;
pub mod frames;
pub mod framework;
pub mod history;
pub mod lanes;
pub mod ledger;
pub mod line_table;
pub mod role;
pub mod sampling;
pub mod shape;
pub mod stack;
#[doc(hidden)]
pub mod testing;
pub mod time;
pub mod unwind;
