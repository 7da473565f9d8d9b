//! The private pools of CUDA graphs hold the idle memory. Each keeps the most that its graphs have needed for as long as they
//! live, and neither `empty_cache()` nor expandable segments get it back.

use std::collections::BTreeSet;

use whyoom_report::units::Bytes;
use whyoom_report::words::counted;
use whyoom_report::{Cause, Chunk, Finding, Pool};
use whyoom_track::chunk_map::Span;
use whyoom_track::ledger::PoolKind;

use super::case::{Blame, Case, total};

/// The spans of the private pools, in order.
pub struct PrivatePools(Vec<(Span, u32)>);

impl PrivatePools {
    pub fn of(case: &Case) -> PrivatePools {
        let mut spans = case.snapshot.pools.get(&PoolKind::PyTorch).map_or(Vec::new(), |pool| pool.private.clone());
        spans.sort_unstable();
        PrivatePools(spans)
    }

    pub fn has(&self, chunk: &Chunk) -> bool {
        chunk.address.is_some_and(|address| {
            let after = self.0.partition_point(|(span, _)| span.start <= address);
            after > 0 && self.0[after - 1].0.contains(address)
        })
    }

    fn holes<'a>(&self, pool: &'a Pool) -> impl Iterator<Item = &'a Chunk> {
        pool.chunks.iter().filter(|chunk| chunk.origin.is_none() && self.has(chunk))
    }

    pub fn idle_in(&self, pool: &Pool) -> u64 {
        self.holes(pool).map(|hole| hole.bytes).sum()
    }
}

pub fn find(case: &Case) -> Option<Finding> {
    let (private, failure) = (PrivatePools::of(case), case.failure?);
    let (pool, _) =
        case.device.pools.iter().zip(case.snapshot.pools.keys()).find(|(_, kind)| **kind == PoolKind::PyTorch)?;
    let blame =
        |hole: &Chunk| Some(Blame { address: 0, bytes: hole.bytes, stack: pool.regions[hole.region?].origin.stack });
    let blames: Vec<Blame> = private.holes(pool).filter_map(blame).collect();
    let idle = total(&blames);
    let is_enough = idle >= case.shortfall() || (idle >= case.capacity() / 4 && case.wanted() <= case.capacity());
    if idle < case.noticeable() || !is_enough {
        return None;
    }
    let captures = private.0.iter().map(|&(_, capture)| capture).collect::<BTreeSet<_>>().len() as u64;
    let evidence = format!(
        "{} lies idle in the private pools of CUDA graphs, from {}. A pool keeps the most that its graphs have needed, for as \
         long as they live, and nothing else can use it.",
        Bytes(idle),
        counted(captures, "capture"),
    );
    let regions = case.snapshot.pools[&PoolKind::PyTorch].regions.iter().map(|(_, origin)| &origin.stack);
    let fix = if regions.chain([&failure.origin.stack]).any(|stack| stack.is_in_compiled_graphs()) {
        "torch.compile keeps a graph for each shape in its pool. Pad the inputs to a few shapes and run the largest first, or \
         do without graphs: mode=\"default\" or \"max-autotune-no-cudagraphs\"."
    } else if captures > 1 {
        "Capture all the graphs into one pool, the largest first: handle = torch.cuda.graph_pool_handle(), then \
         torch.cuda.graph(graph, pool=handle). Or capture fewer, and delete each that is done with."
    } else {
        "Delete the graph when it is done with, which frees its pool. Or capture it with a smaller batch, or do this work \
         before the capture."
    };
    Some(case.blaming(Cause::GraphPools, &blames, evidence, fix.into()))
}
