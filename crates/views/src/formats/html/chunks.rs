//! The chunk maps. Most chunks differ from an earlier one only in their age, so a chunk is two small numbers.

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyoom_report::units::Bytes;
use whyoom_report::{Chunk, Device, MemoryKind, Pool, Report, StackId, words};

use super::palette::Key;

#[derive(Default, Serialize)]
pub struct Map {
    name: String,
    about: String,
    kinds: Vec<Kind>,
    /// For each chunk, by address: its kind, and its age in milliseconds.
    kind: Vec<usize>,
    age: Vec<u64>,
    /// Where a region begins or the addresses jump: the chunk, and its address. JavaScript's numbers are too short.
    runs: Vec<(usize, Option<String>)>,
}

/// Bytes, the stack unless it is free, the tensor, whether it is saved for backward, and the bytes requested.
#[derive(Serialize)]
struct Kind(u64, Option<StackId>, Option<String>, bool, Option<u64>);

/// The pool that failed comes first, and then the largest.
pub fn maps(report: &Report, key: Key, device: Option<&Device>) -> Vec<Map> {
    let off_device = report.off_device_pools.iter().filter(|pool| (pool.memory, None) == key);
    let mut pools: Vec<&Pool> = device.iter().flat_map(|device| &device.pools).chain(off_device).collect();
    let failed = report.request.as_ref().and_then(|request| request.pool.as_ref());
    pools.sort_by_key(|pool| std::cmp::Reverse((Some(&pool.name) == failed, pool.reserved_bytes)));
    let whole: &[Chunk] = match key.0 {
        MemoryKind::Pinned => &report.pinned,
        MemoryKind::Managed => &report.managed,
        _ => &[],
    };
    let pools = pools.into_iter().map(|pool| {
        let name = if pool.is_unpooled() { "regions outside pools".into() } else { format!("{} pool", pool.name) };
        Map { name, about: about(pool), ..pack(&pool.chunks, report.seconds) }
    });
    let about = format!("{} in use.", Bytes(whole.iter().map(|chunk| chunk.bytes).sum()));
    let whole = Map { name: "whole regions".into(), about, ..pack(whole, report.seconds) };
    pools.chain([whole]).filter(|map| map.kinds.iter().any(|kind| kind.0 > 0)).collect()
}

fn about(pool: &Pool) -> String {
    let reserved = pool.reserved_bytes.filter(|_| !pool.is_unpooled());
    let reserved = reserved.map_or(String::new(), |bytes| format!(" of {} reserved", Bytes(bytes)));
    let gaps = match pool.largest_free_chunk_bytes.zip(pool.fragmentation) {
        _ if pool.is_async => " The driver does not show this pool's regions or free chunks.".into(),
        Some((most, share)) => format!(" Largest free chunk: {} (fragmentation {:.0}%).", Bytes(most), share * 100.0),
        None => String::new(),
    };
    format!("{} in use{reserved}.{gaps}", Bytes(pool.in_use_bytes))
}

fn pack(chunks: &[Chunk], now: f64) -> Map {
    let (mut map, mut kinds, mut next) = (Map::default(), FxHashMap::default(), None);
    for (index, chunk) in chunks.iter().enumerate() {
        let Chunk { address, bytes, requested_bytes, region, origin, ref shape, ref dtype, saved_for_backward } =
            *chunk;
        let stack = origin.map(|origin| origin.stack);
        let likeness = (bytes, stack, shape, dtype, saved_for_backward, requested_bytes);
        map.kind.push(*kinds.entry(likeness).or_insert_with(|| {
            let tensor = words::tensor(dtype.as_deref(), shape.as_deref());
            map.kinds.push(Kind(bytes, stack, tensor, saved_for_backward, requested_bytes));
            map.kinds.len() - 1
        }));
        map.age.push(origin.map_or(0, |origin| ((now - origin.seconds) * 1000.0).round() as u64));
        if next != Some((region, address)) {
            map.runs.push((index, address.map(|address| format!("{address:x}"))));
        }
        next = address.map(|address| (region, address.checked_add(bytes)));
    }
    map
}
