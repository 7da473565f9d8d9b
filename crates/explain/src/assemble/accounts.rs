//! Divides a device's total among this process's pools and libraries, other processes, and the rest.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyoom_report::{Accounts, LibraryShare, OtherProcess, Pool};
use whyoom_track::ledger::{DeviceSnapshot, PoolKind};
use whyoom_track::stack::Stack;

use crate::probes::device::{DeviceProbe, ProcessProbe};

pub fn settle(device: &DeviceSnapshot, pools: &[Pool], probe: &DeviceProbe, own_pid: u32) -> Accounts {
    let pooled = device.pools.iter().filter(|&(&kind, _)| kind != PoolKind::Unpooled);
    let live_chunk_bytes = pooled.map(|(_, pool)| pool.stats.in_use).sum();
    let cached_bytes = pools.iter().filter_map(Pool::cached_bytes).sum();
    let outside_pools = by_library(device.unpooled.iter().map(|(_, region)| (&*region.origin.stack, region.bytes, 1)));
    let own = live_chunk_bytes + cached_bytes + outside_pools.iter().map(|share| share.bytes).sum::<u64>();
    let other_processes = other_processes(probe, own_pid, own);
    let others: u64 = other_processes.iter().flatten().filter_map(|process| process.bytes).sum();
    let unattributed = |(total, free): (u64, u64)| total.wrapping_sub(free + own + others) as i64;
    let unattributed_bytes = probe.total.zip(probe.free).map(unattributed);
    let unlisted_bytes = unlisted(probe, own_pid, own);
    Accounts {
        live_chunk_bytes,
        cached_bytes,
        outside_pools,
        other_processes,
        unattributed_bytes,
        unlisted_bytes,
        free_bytes: probe.free,
    }
}

/// A list that has only this process proves nothing. But its figure for this process includes the context, so whatever
/// else is in use is some other's. The driver keeps a little for itself.
fn unlisted(probe: &DeviceProbe, own_pid: u32, own_bytes: u64) -> Option<u64> {
    let (listed, total) = (probe.processes.as_ref()?, probe.total?);
    listed.iter().find(|process| process.pid == own_pid && process.bytes >= Some(own_bytes))?;
    let bytes = total.checked_sub(probe.free? + listed.iter().map(|process| process.bytes).sum::<Option<u64>>()?)?;
    (bytes >= (total / 20).min(512 << 20)).then_some(bytes)
}

/// Sums regions by the library that took them. Each item is a stack, its bytes and its count of regions.
pub fn by_library<'a>(regions: impl Iterator<Item = (&'a Stack, u64, u64)>) -> Vec<LibraryShare> {
    let mut totals: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for (stack, bytes, count) in regions {
        let total = totals.entry(stack.owner().map_or("unknown", |module| module.name())).or_default();
        *total = (total.0 + bytes, total.1 + count);
    }
    let share = |(library, (bytes, regions)): (&str, _)| LibraryShare { library: library.into(), bytes, regions };
    let mut shares: Vec<_> = totals.into_iter().map(share).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}

/// In a container NVML may list nobody, or list everyone under the host's ids. Then this process is taken to be the
/// smallest that is large enough to hold `own_bytes`.
fn other_processes(probe: &DeviceProbe, own_pid: u32, own_bytes: u64) -> Option<Vec<OtherProcess>> {
    let listed = probe.processes.as_ref()?;
    let must_be_listed = own_bytes > 0 || probe.has_context;
    let could_be_own = |process: &&ProcessProbe| process.bytes.is_none_or(|bytes| bytes >= own_bytes);
    let by_pid =
        listed.iter().find(|process| process.pid == own_pid).filter(|p| probe.has_host_pids || could_be_own(p));
    let ids_match = by_pid.is_some() || (probe.has_host_pids && !must_be_listed);
    let own = match by_pid {
        None if must_be_listed && listed.iter().all(|process| process.bytes.is_none()) => return None,
        None if must_be_listed => listed.iter().filter(could_be_own).min_by_key(|p| p.bytes.unwrap_or(u64::MAX)),
        own => own,
    };
    let describe = |process: &ProcessProbe| OtherProcess {
        pid: process.pid,
        command: process.command.clone().filter(|_| ids_match),
        bytes: process.bytes,
        likely: !ids_match,
        sibling_rank: process.sibling_rank.filter(|_| ids_match),
    };
    let mut others: Vec<_> = listed.iter().filter(|p| own.is_none_or(|own| own.pid != p.pid)).map(describe).collect();
    others.sort_by_key(|process| Reverse(process.bytes));
    Some(others)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This process is 7, and holds 100 bytes.
    fn others(listed: &[(u32, Option<u64>)]) -> Option<Vec<(u32, bool, bool)>> {
        let processes = listed.iter().map(|&(pid, bytes)| ProcessProbe {
            pid,
            bytes,
            command: Some("job".into()),
            sibling_rank: None,
        });
        let probe = DeviceProbe { processes: Some(processes.collect()), ..DeviceProbe::default() };
        Some(other_processes(&probe, 7, 100)?.iter().map(|p| (p.pid, p.command.is_some(), p.likely)).collect())
    }

    #[test]
    fn others_are_named_where_this_process_is_listed() {
        assert_eq!(others(&[(7, Some(130)), (9, Some(110))]), Some(vec![(9, true, false)]));
    }

    #[test]
    fn under_foreign_ids_this_process_is_told_by_its_size_and_nobody_is_named() {
        let listed = [(7, Some(20)), (7007, Some(130)), (7009, Some(800))];
        assert_eq!(others(&listed), Some(vec![(7009, false, true), (7, false, true)]));
    }

    #[test]
    fn a_list_that_cannot_be_whole_says_nothing() {
        assert_eq!(others(&[]), None);
        assert_eq!(others(&[(7007, None), (7009, None)]), None);
    }
}
