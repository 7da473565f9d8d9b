//! Pools whose memory is on no device: pinned, pageable or managed. No trigger watches them.

use std::collections::BTreeMap;

use super::device::Pool;
use super::event::{Chunk, Memory, PoolKind};

#[derive(Default)]
pub struct OffDevice(pub BTreeMap<(Memory, PoolKind), Pool<Chunk>>);

impl OffDevice {
    pub fn pool(&mut self, memory: Memory, kind: PoolKind) -> &mut Pool<Chunk> {
        self.0.entry((memory, kind)).or_default()
    }

    pub fn take_chunk(&mut self, memory: Memory, kind: PoolKind, address: u64, chunk: Chunk) {
        self.return_chunk(memory, kind, address);
        let pool = self.pool(memory, kind);
        pool.stats.count(chunk.bytes);
        pool.chunks.insert(address, chunk);
    }

    pub fn return_chunk(&mut self, memory: Memory, kind: PoolKind, address: u64) {
        if let Some(pool) = self.0.get_mut(&(memory, kind)) {
            pool.stats.in_use -= pool.chunks.remove(address).map_or(0, |chunk| chunk.bytes);
        }
    }
}
