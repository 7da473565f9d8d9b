//! The methods through which a BFC allocator is asked for its own figures.

use std::ffi::{CStr, c_int};
use std::mem::transmute;

use crate::hooks::pools::allocators::Trust;

pub const METHODS: [&CStr; 3] = [
    c"_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv",
    c"_ZN3tsl12BFCAllocator8GetStatsEv",
    c"_ZNK3tsl12BFCAllocator13GetMemoryTypeEv",
];

/// `AllocatorMemoryType`
pub const DEVICE: c_int = 1;
pub const PAGEABLE: c_int = 2;
pub const SMALLEST_CHUNK: u64 = 256;

#[derive(Clone, Copy)]
pub struct Methods {
    pub(super) allocated_size: extern "C-unwind" fn(usize, usize) -> u64,
    get_stats: extern "C-unwind" fn(&mut Stats, usize),
    pub(super) memory_type: extern "C-unwind" fn(usize) -> c_int,
}

/// The start of `AllocatorStats`, with room for whatever a later release adds.
#[repr(C)]
pub struct Stats {
    pub(super) allocations: u64,
    pub(super) in_use: u64,
    peak: u64,
    largest: u64,
    pub(super) limit: u64,
    has_limit: u8,
    rest: [u64; 250],
}

impl Methods {
    /// # Safety
    /// These are the addresses of `METHODS`, and the result is used only on objects that have them in their vtable.
    pub unsafe fn new(addresses: [usize; 3]) -> Methods {
        // SAFETY: the mangled names give the parameters, and a large result is returned through a hidden first one.
        unsafe {
            Methods {
                allocated_size: transmute::<usize, extern "C-unwind" fn(usize, usize) -> u64>(addresses[0]),
                get_stats: transmute::<usize, extern "C-unwind" fn(&mut Stats, usize)>(addresses[1]),
                memory_type: transmute::<usize, extern "C-unwind" fn(usize) -> c_int>(addresses[2]),
            }
        }
    }

    pub fn trust(self) -> Trust {
        Trust::Trusted([self.allocated_size as usize, self.get_stats as usize, self.memory_type as usize])
    }

    pub fn trusted(trust: Trust) -> Option<Methods> {
        // SAFETY: the addresses are those that `trust` gave for this allocator.
        if let Trust::Trusted(addresses) = trust { Some(unsafe { Methods::new(addresses) }) } else { None }
    }

    /// `None` unless the fields make sense together.
    pub(super) fn stats(self, this: usize) -> Option<Stats> {
        let mut stats =
            Stats { allocations: 0, in_use: 0, peak: 0, largest: 0, limit: 0, has_limit: 0, rest: [0; 250] };
        (self.get_stats)(&mut stats, this);
        let Stats { in_use, peak, largest, limit, has_limit, .. } = stats;
        let are_chunks = [in_use, peak, largest].iter().all(|bytes| bytes % SMALLEST_CHUNK == 0);
        (are_chunks && has_limit == 1 && in_use <= peak && largest <= peak && limit > 0).then_some(stats)
    }
}
