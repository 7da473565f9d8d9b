//! The watching of the devices: its state, the way of an event to the ledger, and the making of reports.

mod books;
mod chunks;
pub mod driver;
mod events;
mod exit;
mod parts;
pub mod python_exit;
mod recorder;
pub mod rehearsal;
mod reporter;
mod reporting;
pub mod stage;
mod start;
mod state;
mod walks;
mod warnings;

pub use chunks::Placed;
pub use parts::{Part, install, is_opaque};
pub use reporter::{Moment, with_publisher};
pub use reporting::IS_GROWTH_WAITING;
pub use start::observe;
pub use state::{Watch, current, observe_if_started, outline};
pub use walks::{on_uncaught_oom, search, walk};
pub use warnings::walk_for_growth;
