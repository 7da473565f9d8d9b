//! The virtual memory calls.

use whyoom_track::chunk_map::Span;
use whyoom_track::ledger::{Event, Handle, Memory};

use super::calls::{Attempt, on_success, on_success_or_running_out, on_verdict};
use super::types::{CU_MEM_LOCATION_TYPE_DEVICE, CUmemAllocationProp, read};
use crate::base::settings::now;
use crate::loader::Call;
use crate::watch::driver::Status;

pub fn create(call: Call, out: *mut u64, bytes: usize, properties: *const CUmemAllocationProp) -> Status {
    on_verdict(call, |watch, has_succeeded| {
        let memory = read(properties).and_then(|properties| match properties.location_type {
            CU_MEM_LOCATION_TYPE_DEVICE => properties.location_id.try_into().ok().map(Memory::Device),
            _ => Some(Memory::Pinned),
        });
        let attempt = Attempt::for_region(watch, call, memory, Some(bytes as u64));
        if !has_succeeded {
            attempt.failed(watch);
        } else if let Some(handle) = read(out).map(Handle) {
            attempt.took(watch, bytes as u64, None, |region| Event::HandleCreated { handle, region });
        }
    })
}

pub fn release(call: Call, handle: u64) -> Status {
    on_success(call, |began| Some(Event::HandleReleased { handle: Handle(handle), began }))
}

pub fn retain(call: Call, out: *mut u64, address: u64) -> Status {
    on_success(call, |_| Some(Event::HandleRetained { handle: Handle(read(out)?), address, time: now() }))
}

pub fn map(call: Call, start: u64, bytes: usize, handle: u64) -> Status {
    on_success_or_running_out(call, || {
        Some(Event::Mapped { span: Span { start, bytes: bytes as u64 }, handle: Handle(handle), time: now() })
    })
}

pub fn unmap(call: Call, start: u64, bytes: usize) -> Status {
    on_success(call, |began| Some(Event::Unmapped { span: Span { start, bytes: bytes as u64 }, began }))
}

pub fn reserve(call: Call, out: *mut u64, bytes: usize) -> Status {
    on_success_or_running_out(call, || {
        Some(Event::AddressesReserved { span: Span { start: read(out)?, bytes: bytes as u64 }, time: now() })
    })
}

pub fn free_addresses(call: Call, start: u64) -> Status {
    on_success(call, |began| Some(Event::AddressesFreed { start, began }))
}
