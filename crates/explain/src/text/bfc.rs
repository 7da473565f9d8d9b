//! One pool, in the form of the dump that TensorFlow's BFC allocator logs at an OOM.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use rustc_hash::FxHashMap;
use whyoom_report::put;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, NOT_OBSERVED, observed, place_and_op};
use whyoom_report::{Chunk, Pool, Report};

const BINS: usize = 21;
const CELLS: usize = 100;
/// Past these, the smallest are summed up in one line. The JSON has them all.
const MOST_CHUNKS: usize = 50_000;
const MOST_SIZES: usize = 5_000;

pub fn dump(out: &mut String, report: &Report, device: Option<u32>, pool: &Pool) {
    if pool.is_async {
        put!(out, "The driver does not show this pool's regions or free chunks. The bar packs its chunks end to end.");
    }
    bins(out, pool);
    let request = report.request.as_ref().filter(|request| (request.memory, request.device) == (pool.memory, device));
    let request = request.filter(|request| !pool.is_async && request.pool.as_ref() == Some(&pool.name));
    if let Some(bytes) = request.and_then(|request| request.bytes) {
        put!(out, "Bin for {} was {}, Chunk State: ", Bytes(bytes), Bytes(256 << bin(bytes)));
        for chunk in
            pool.chunks.iter().filter(|chunk| chunk.origin.is_none() && bin(chunk.bytes) == bin(bytes)).take(MOST_SIZES)
        {
            put!(out, "  Size: {} | in_use: 0 | bin_num: {}", Bytes(chunk.bytes), bin(bytes));
        }
    }
    by_address(out, report, pool);
    by_size(out, pool);
    stats(out, pool);
    put!(out, "{}", occupancy(pool));
}

fn bin(bytes: u64) -> usize {
    ((bytes / 256).max(1).ilog2() as usize).min(BINS - 1)
}

fn bins(out: &mut String, pool: &Pool) {
    let mut bins: [Vec<&Chunk>; BINS] = Default::default();
    pool.chunks.iter().for_each(|chunk| bins[bin(chunk.bytes)].push(chunk));
    let requests_are_known = pool.chunks.iter().all(|chunk| chunk.origin.is_none() || chunk.requested_bytes.is_some());
    for (index, chunks) in bins.iter().enumerate() {
        let used = || chunks.iter().filter(|chunk| chunk.origin.is_some());
        let requested = Bytes(used().filter_map(|chunk| chunk.requested_bytes).sum());
        put!(
            out,
            "Bin ({}): \tTotal Chunks: {}, Chunks in use: {}. {} allocated for chunks. {} in use in bin.{}",
            256 << index,
            chunks.len(),
            used().count(),
            Bytes(chunks.iter().map(|chunk| chunk.bytes).sum()),
            Bytes(used().map(|chunk| chunk.bytes).sum()),
            if requests_are_known { format!(" {requested} client-requested in use in bin.") } else { String::new() },
        );
    }
}

/// The chunks that are listed and those that are left out, each in the order of their addresses.
fn largest(chunks: &[Chunk]) -> (Vec<&Chunk>, Vec<&Chunk>) {
    let mut ranks: Vec<_> = chunks.iter().enumerate().map(|(index, chunk)| (Reverse(chunk.bytes), index)).collect();
    let first_left_out = (ranks.len() > MOST_CHUNKS).then(|| *ranks.select_nth_unstable(MOST_CHUNKS).1);
    let mut indexes = 0..;
    let is_listed = |chunk: &&Chunk| {
        first_left_out.zip(indexes.next()).is_none_or(|(first, index)| (Reverse(chunk.bytes), index) < first)
    };
    chunks.iter().partition(is_listed)
}

/// Most lines differ from an earlier one only in their address.
fn by_address(out: &mut String, report: &Report, pool: &Pool) {
    let mut endings = FxHashMap::default();
    let (listed, rest) = largest(&pool.chunks);
    for chunks in listed.chunk_by(|a, b| a.region == b.region) {
        match chunks[0].region {
            Some(region) => put!(out, "Next region of size {}", pool.regions[region].bytes),
            None => put!(out, "Next region {NOT_OBSERVED}"),
        }
        for &chunk in chunks {
            out.push_str(if chunk.origin.is_some() { "InUse at " } else { "Free  at " });
            match chunk.address {
                Some(address) => _ = write!(out, "{address:x}"),
                None => out.push_str("(no address)"),
            }
            let Chunk { bytes, origin, shape, dtype, saved_for_backward, .. } = chunk;
            let likeness = (bytes, origin.map(|origin| origin.stack), shape, dtype, saved_for_backward);
            out.push_str(endings.entry(likeness).or_insert_with(|| after_address(report, chunk)));
        }
    }
    if !rest.is_empty() {
        let bytes = |is_free| rest.iter().filter(|it| it.origin.is_none() == is_free).map(|it| it.bytes).sum::<u64>();
        put!(
            out,
            "The {} smallest chunks are not listed: {} bytes in use, {} free",
            rest.len(),
            bytes(false),
            bytes(true)
        );
    }
}

fn after_address(report: &Report, chunk: &Chunk) -> String {
    let mut out = String::new();
    let Some(origin) = chunk.origin else {
        put!(out, " of size {}", chunk.bytes);
        return out;
    };
    let stack = &report.stacks[origin.stack];
    let place = place_and_op(stack.location.map(|frame| &report.frames[frame]), stack.op.as_deref());
    let tensor = words::tensor(chunk.dtype.as_deref(), chunk.shape.as_deref());
    let tensor = tensor.map_or(String::new(), |tensor| format!(", {tensor}"));
    let saved = if chunk.saved_for_backward { ", saved for backward" } else { "" };
    put!(out, " of size {} by {place}, stack {}{tensor}{saved}", chunk.bytes, origin.stack);
    out
}

fn by_size(out: &mut String, pool: &Pool) {
    let mut counts: BTreeMap<u64, u64> = BTreeMap::new();
    for chunk in pool.chunks.iter().filter(|chunk| chunk.origin.is_some()) {
        *counts.entry(chunk.bytes).or_default() += 1;
    }
    put!(out, "     Summary of in-use Chunks by size: ");
    let skipped = counts.len().saturating_sub(MOST_SIZES);
    if skipped > 0 {
        let (count, bytes) =
            counts.iter().take(skipped).fold((0, 0), |sum, (bytes, count)| (sum.0 + count, sum.1 + bytes * count));
        put!(out, "{count} Chunks of the {skipped} smallest sizes totalling {}", Bytes(bytes));
    }
    for (bytes, count) in counts.iter().skip(skipped) {
        put!(out, "{count} Chunks of size {bytes} totalling {}", Bytes(bytes * count));
    }
    put!(out, "Sum Total of in-use chunks: {}", Bytes(counts.iter().map(|(bytes, count)| bytes * count).sum()));
}

fn stats(out: &mut String, pool: &Pool) {
    put!(out, "Stats: ");
    let no_fragmentation = if pool.is_async { NOT_OBSERVED } else { "nothing free" };
    for (name, value) in [
        ("Limit:", observed(pool.limit_bytes)),
        ("InUse:", Bytes(pool.in_use_bytes).to_string()),
        ("MaxInUse:", Bytes(pool.max_in_use_bytes).to_string()),
        ("NumAllocs:", pool.num_allocs.to_string()),
        ("MaxAllocSize:", Bytes(pool.max_alloc_bytes).to_string()),
        ("Reserved:", observed(pool.reserved_bytes)),
        ("LargestFreeBlock:", observed(pool.largest_free_chunk_bytes)),
        (
            "Fragmentation:",
            pool.fragmentation.map_or(no_fragmentation.into(), |share| format!("{:.1}%", share * 100.0)),
        ),
        ("FailedDriverCalls:", pool.failed_driver_calls.to_string()),
    ] {
        put!(out, "{name:<18}{value:>20}");
    }
}

/// All regions end to end: `*` is in use, `x` is padding, `_` is free.
pub fn occupancy(pool: &Pool) -> String {
    let in_chunks: u64 = pool.chunks.iter().map(|chunk| chunk.bytes).sum();
    let total = if pool.is_async { pool.reserved_bytes.unwrap_or(0).max(in_chunks) } else { in_chunks };
    let mut cells = ['_'; CELLS];
    let mut paint = |start: u64, bytes: u64, mark: char| {
        let cell = |offset: u64| (u128::from(offset) * CELLS as u128 / u128::from(total)) as usize;
        if bytes > 0 {
            cells[cell(start)..=cell(start + bytes - 1)].fill(mark);
        }
    };
    let mut offset = 0;
    for chunk in &pool.chunks {
        if chunk.origin.is_some() {
            let requested = chunk.requested_bytes.unwrap_or(chunk.bytes);
            paint(offset + requested, chunk.bytes - requested, 'x');
            paint(offset, requested, '*');
        }
        offset += chunk.bytes;
    }
    cells.iter().collect()
}
