//! Everything that has changed a ledger, in order, so that another can be brought to the same state.

use serde::{Deserialize, Serialize};

use super::device::Thresholds;
use super::event::{Device, Event, Origin};
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Opened(Device, Thresholds),
    Rescaled(Device, Thresholds),
    Event(Event),
}

/// Off unless it is started. A release build cannot start it, and has none of its code.
#[derive(Default)]
pub struct Journal(Option<Vec<Change>>);

impl Journal {
    pub fn start(&mut self) {
        self.0 = Some(Vec::new());
    }

    #[inline(always)]
    pub fn add(&mut self, change: impl FnOnce() -> Change) {
        if cfg!(debug_assertions)
            && let Some(changes) = &mut self.0
        {
            changes.push(change());
        }
    }

    pub fn changes(&self) -> &[Change] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Event {
    pub fn origin_mut(&mut self) -> Option<&mut Origin> {
        match self {
            Event::RegionTaken { region, .. } | Event::HandleCreated { region, .. } => Some(&mut region.origin),
            Event::ChunkTaken { chunk, .. } | Event::OffDeviceChunkTaken { chunk, .. } => Some(&mut chunk.origin),
            _ => None,
        }
    }

    pub fn time_mut(&mut self) -> Option<&mut Time> {
        match self {
            Event::Freed { began: time, .. }
            | Event::HandleRetained { time, .. }
            | Event::HandleReleased { began: time, .. }
            | Event::Mapped { time, .. }
            | Event::Unmapped { began: time, .. }
            | Event::AddressesReserved { time, .. }
            | Event::AddressesFreed { began: time, .. }
            | Event::ContextDestroyed { began: time, .. }
            | Event::PrimaryContextReset { began: time, .. } => Some(time),
            _ => self.origin_mut().map(|origin| &mut origin.time),
        }
    }
}
