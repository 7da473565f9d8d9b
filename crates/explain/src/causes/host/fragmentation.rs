//! `host-fragmentation`: the process is large because of holes between its blocks, and not because of the blocks.

use whyoom_report::units::{Bytes, MIB};
use whyoom_report::{Cause, Finding};

use super::case::{Case, finding};

pub fn find(case: &Case) -> Option<Finding> {
    let host = case.host;
    let climb = host.unexplained_climb;
    let live = Bytes(host.estimated_bytes.saturating_add(host.unsampled_object_bytes));
    let rose = climb.map_or(String::new(), |climb| format!(" The difference {}.", case.rose(&climb)));
    let sizes =
        format!("{} is resident, and the live blocks are an estimated {live}.{rose}", Bytes(host.resident_bytes));
    let found = if let Some(free) = host.free_in_heap_bytes {
        let is_rising = climb.is_some_and(|climb| free >= climb.bytes / 2);
        let is_large = case.is_at_an_end() && free >= (host.resident_bytes / 3).max(64 * MIB);
        let evidence =
            format!("{sizes} {} is free inside the heap, between blocks that are still in use.", Bytes(free));
        let fix = "Small blocks that are kept lie between large ones that are not. Collect results in one array that is \
                   made beforehand, or set MALLOC_MMAP_THRESHOLD_=65536 and MALLOC_ARENA_MAX=2, or preload jemalloc.";
        (is_rising || is_large).then(|| finding(Cause::HostFragmentation, true, free, evidence, fix))?
    } else {
        let allocator = host.allocator.as_ref().filter(|_| climb.is_some_and(|it| it.bytes > 4 * live.0))?;
        let fix = "Collect results in one array that is made beforehand, or have the allocator give pages back sooner \
                   (MALLOC_CONF=dirty_decay_ms:0 for jemalloc, TCMALLOC_RELEASE_RATE=10 for tcmalloc).";
        finding(Cause::HostFragmentation, false, climb?.bytes, format!("{sizes} The heap is {allocator}'s."), fix)
    };
    Some(Finding { rise: climb.map(|climb| case.rise(&climb)), ..found })
}
