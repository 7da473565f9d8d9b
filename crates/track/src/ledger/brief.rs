//! The events that come for every tensor, in a form that a hook can leave in the log. None of them adds a track.

use super::device::DeviceBooks;
use super::event::{Device, Event, Node, PoolKind, TrackId};
use super::few::Few;
use super::live::Facts;
use crate::shape::Shape;

/// Each is the `Event` of its name.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Brief {
    /// Its track stands for its stack and its spot.
    ChunkTaken {
        pool: PoolKind,
        device: Device,
        address: u64,
        track: TrackId,
        facts: Facts,
    },
    ChunkReturned {
        pool: PoolKind,
        device: Device,
        address: u64,
    },
    ChunkShaped {
        address: u64,
        shape: Shape,
    },
    Saved {
        node: Node,
        is_new: bool,
        address: u64,
    },
    NodeRetained(Node),
    NodeReleased(Node),
    Trainable(u64),
}

impl Brief {
    /// `None` for any other event, and for a chunk that is taken, whose track only the ledger can tell.
    #[inline(always)]
    pub fn of(event: &Event) -> Option<Brief> {
        Some(match *event {
            Event::ChunkReturned { pool, device, address } => Brief::ChunkReturned { pool, device, address },
            Event::ChunkShaped { address, shape } => Brief::ChunkShaped { address, shape },
            Event::Saved { node, is_new, address } => Brief::Saved { node, is_new, address },
            Event::NodeRetained(node) => Brief::NodeRetained(node),
            Event::NodeReleased(node) => Brief::NodeReleased(node),
            Event::Trainable(address) => Brief::Trainable(address),
            _ => return None,
        })
    }

    /// For the journal.
    pub(super) fn in_full(self, devices: &Few<Device, DeviceBooks>) -> Event {
        match self {
            Brief::ChunkTaken { pool, device, address, track, facts } => {
                let track = devices.get(device).expect("the device has the track").tracks.get(track);
                let chunk = facts.with_stack(track.stack.clone());
                Event::ChunkTaken { pool, device, address, chunk, spot: track.spot }
            }
            Brief::ChunkReturned { pool, device, address } => Event::ChunkReturned { pool, device, address },
            Brief::ChunkShaped { address, shape } => Event::ChunkShaped { address, shape },
            Brief::Saved { node, is_new, address } => Event::Saved { node, is_new, address },
            Brief::NodeRetained(node) => Event::NodeRetained(node),
            Brief::NodeReleased(node) => Event::NodeReleased(node),
            Brief::Trainable(address) => Event::Trainable(address),
        }
    }
}
