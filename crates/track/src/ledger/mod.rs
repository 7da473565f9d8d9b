//! The live regions and chunks. The shim keeps one `Ledger` behind one lock, with a `Log` before it.

mod address_map;
mod brief;
mod claimed;
mod device;
mod event;
mod few;
mod graph;
mod journal;
mod live;
mod log;
mod off_device;
mod outline;
mod passes;
mod peak;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod tracks;
mod vacated;
mod vmm;

pub use brief::Brief;
pub use device::{Alarm, Due, Thresholds};
pub use event::{
    Chunk, Context, Device, DriverPool, Event, Handle, Key, Memory, Node, Origin, PoolKind, Region, TrackId,
};
pub use graph::Pinned;
pub use journal::Change;
pub use live::Facts;
pub use log::{Log, OwnLane};
pub use outline::{DeviceOutline, Outline};
pub use passes::{Pass, Passes};
pub use peak::{Held, PeakShare, PeakSnapshot};
pub use snapshot::{DeviceSnapshot, PoolSnapshot, Snapshot};
pub use state::Ledger;
pub use tracks::{Record, StackTotal, Track, Trail};
