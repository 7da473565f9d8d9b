//! The books of the virtual memory calls. Physical memory lives while it has a handle or a mapping.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::event::{Device, Handle, Key, PoolKind, Region};
use crate::chunk_map::Span;
use crate::time::Time;

struct OpenHandle {
    physical: u64,
    references: u32,
    time: Time,
}

struct Mapping {
    bytes: u64,
    physical: u64,
    time: Time,
}

/// The methods that can end physical memory return the keys of what they ended.
#[derive(Default)]
pub struct Vmm {
    created: u64,
    users: FxHashMap<u64, u32>,
    handles: FxHashMap<Handle, OpenHandle>,
    mappings: BTreeMap<u64, Mapping>,
    reservations: BTreeMap<u64, (Span, Time)>,
}

impl Vmm {
    /// Returns the new memory's key first. A handle that is given out again must have been released.
    pub fn create(&mut self, handle: Handle, time: Time) -> (Key, Option<Key>) {
        self.created += 1;
        (Key::Physical(self.created), self.hold(handle, self.created, time))
    }

    pub fn retain(&mut self, handle: Handle, address: u64, time: Time) -> Option<Key> {
        let physical = self.mapping_at(address)?.physical;
        match self.handles.get_mut(&handle) {
            Some(held) if held.physical == physical => {
                held.references += 1;
                None
            }
            _ => self.hold(handle, physical, time),
        }
    }

    pub fn release(&mut self, handle: Handle, began: Time) -> Option<Key> {
        let held = self.handles.get_mut(&handle).filter(|held| held.time <= began)?;
        held.references -= 1;
        if held.references > 0 {
            return None;
        }
        let held = self.handles.remove(&handle)?;
        self.leave(held.physical)
    }

    /// An unknown handle was imported, and its memory is another process's.
    pub fn map(&mut self, span: Span, handle: Handle, time: Time) -> Option<Key> {
        let physical = self.handles.get(&handle)?.physical;
        *self.users.entry(physical).or_default() += 1;
        let replaced = self.mappings.insert(span.start, Mapping { bytes: span.bytes, physical, time })?;
        self.leave(replaced.physical)
    }

    pub fn unmap(&mut self, span: Span, began: Time) -> Vec<Key> {
        let inside = self.mappings.range(span.start..span.end()).filter(|(_, mapping)| mapping.time <= began);
        let starts: Vec<u64> = inside.map(|(&start, _)| start).collect();
        let unmap = |start| self.mappings.remove(&start).and_then(|mapping| self.leave(mapping.physical));
        starts.into_iter().filter_map(unmap).collect()
    }

    pub fn reserve(&mut self, span: Span, time: Time) {
        self.reservations.insert(span.start, (span, time));
    }

    pub fn free_addresses(&mut self, start: u64, began: Time) -> Option<Span> {
        self.reservations.get(&start).filter(|&&(_, time)| time <= began)?;
        self.reservations.remove(&start).map(|(span, _)| span)
    }

    pub fn physical_at(&self, address: u64) -> Option<Key> {
        self.mapping_at(address).map(|mapping| Key::Physical(mapping.physical))
    }

    /// The mapping that has this address.
    pub fn span_at(&self, address: u64) -> Option<Span> {
        let (&start, mapping) = self.mappings.range(..=address).next_back()?;
        Some(Span { start, bytes: mapping.bytes }).filter(|span| span.contains(address))
    }

    /// Everything that is mapped in the same reservation as `address`.
    pub fn neighbours(&self, address: u64) -> Vec<Key> {
        let reservation = self.reservations.range(..=address).next_back().map(|(_, &(span, _))| span);
        match reservation.filter(|span| span.contains(address)) {
            Some(span) => self.mappings.range(span.start..span.end()).map(|(_, m)| Key::Physical(m.physical)).collect(),
            None => self.physical_at(address).into_iter().collect(),
        }
    }

    /// Every mapping, by address.
    pub fn mappings(&self) -> impl Iterator<Item = (Span, Key)> {
        self.mappings_in(Span { start: 0, bytes: u64::MAX })
    }

    pub fn mappings_in(&self, span: Span) -> impl Iterator<Item = (Span, Key)> {
        let inside = self.mappings.range(span.start..span.end());
        inside.map(|(&start, m)| (Span { start, bytes: m.bytes }, Key::Physical(m.physical)))
    }

    pub fn starts_reservation(&self, address: u64) -> bool {
        self.reservations.contains_key(&address)
    }

    fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        self.mappings.get(&self.span_at(address)?.start)
    }

    fn hold(&mut self, handle: Handle, physical: u64, time: Time) -> Option<Key> {
        *self.users.entry(physical).or_default() += 1;
        let replaced = self.handles.insert(handle, OpenHandle { physical, references: 1, time })?;
        self.leave(replaced.physical)
    }

    fn leave(&mut self, physical: u64) -> Option<Key> {
        let users = self.users.get_mut(&physical)?;
        *users -= 1;
        if *users > 0 {
            return None;
        }
        self.users.remove(&physical);
        Some(Key::Physical(physical))
    }
}

pub struct Vacated {
    pub bytes: u64,
    pub device: Device,
    pub pool: PoolKind,
    /// One that came from a `cudaMalloc` which another library serves with the virtual memory calls. It will end as one.
    pub(super) whole: Option<Region>,
}
