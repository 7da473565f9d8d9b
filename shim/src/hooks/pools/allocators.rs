//! Which pool each allocator object is. None says where its memory lies, so that is learnt from its first region.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Brief, Chunk, Event, Memory, PoolKind};

use super::verdicts::VERDICTS;
use crate::base::locks::lock;
use crate::base::per_process::PerProcess;
use crate::watch::{Placed, Watch};

/// More than the virtual devices of any job. CuPy's pools are Python objects, which a job may make without end.
const MOST_ALLOCATORS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub struct PoolId {
    pub pool: PoolKind,
    pub memory: Memory,
}

#[derive(Clone, Copy)]
pub struct Allocator {
    address: usize,
    pub place: PoolId,
    pub trust: Trust,
}

/// Counts the changes to any list, that of a forked child too.
static CHANGES: AtomicU64 = AtomicU64::new(0);

per_thread! {
    /// The one that was last asked for, and `CHANGES` at that time. It spares each chunk the lock.
    static LATEST: Option<(Allocator, u64)> = None;
}

pub struct Allocators(Mutex<Vec<Allocator>>);

pub static ALLOCATORS: PerProcess<Allocators> = PerProcess::new();

impl Default for Allocators {
    fn default() -> Allocators {
        CHANGES.fetch_add(1, Relaxed);
        Allocators(Mutex::default())
    }
}

impl Allocators {
    pub fn get(&self, address: usize) -> Option<Allocator> {
        if let Some((latest, changes)) = LATEST.get()
            && (latest.address, changes) == (address, CHANGES.load(Relaxed))
        {
            return Some(latest);
        }
        let all = lock(&self.0);
        let found = *all.iter().find(|allocator| allocator.address == address)?;
        LATEST.set(Some((found, CHANGES.load(Relaxed))));
        Some(found)
    }

    fn change(&self) -> MutexGuard<'_, Vec<Allocator>> {
        let all = lock(&self.0);
        CHANGES.fetch_add(1, Relaxed);
        all
    }

    /// The allocator asks for this memory. It may be a new one, at the address of one that has gone.
    pub fn place(&self, framework: Framework, address: usize, memory: Memory) -> PoolId {
        let mut all = self.change();
        let is_alike =
            |other: &Allocator| (other.place.pool.framework(), other.place.memory) == (Some(framework), memory);
        if let Some(known) = all.iter().find(|other| other.address == address && is_alike(other)) {
            return known.place;
        }
        // A chunk that CuPy frees does not say which of its pools it is from.
        let earlier = all.iter().filter(|other| framework != Framework::CuPy && is_alike(other)).count();
        let place = PoolId { pool: PoolKind::Caching(framework, earlier as u8), memory };
        all.retain(|other| other.address != address);
        if let Some(oldest) = all.iter().position(|other| other.place == place).filter(|_| all.len() >= MOST_ALLOCATORS)
        {
            all.remove(oldest);
        }
        all.push(Allocator { address, place, trust: Trust::Unverified });
        place
    }

    pub fn set_trust(&self, address: usize, trust: Trust) {
        self.change().iter_mut().filter(|other| other.address == address).for_each(|other| other.trust = trust);
    }

    pub fn doubted(&self) -> Option<Framework> {
        lock(&self.0).iter().find(|allocator| matches!(allocator.trust, Trust::Doubted))?.place.pool.framework()
    }
}

impl PoolId {
    pub fn take(self, watch: &Watch, address: u64, chunk: Chunk, spot: u64) {
        VERDICTS.own().went_on(&chunk.origin);
        let PoolId { pool, memory } = self;
        match memory {
            Memory::Device(device) => watch.take_chunk(Placed { pool, device, address }, chunk, spot),
            _ => watch.record(Event::OffDeviceChunkTaken { pool, memory, address, chunk }),
        }
    }

    /// Before the pool has the chunk back, since another thread may then be given its address.
    pub fn give_back(self, watch: &Watch, address: u64) {
        let PoolId { pool, memory } = self;
        match memory {
            Memory::Device(device) => watch.log(Brief::ChunkReturned { pool, device, address }),
            _ => watch.record(Event::OffDeviceChunkReturned { pool, memory, address }),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Trust {
    Unverified,
    /// With the addresses of the methods through which it is asked.
    Trusted([usize; 3]),
    /// Its figures made no sense, so its regions are shown whole.
    Doubted,
}
