//! The caller that failed is not the pool that holds the device's memory idle.

use whyoom_report::units::Bytes;
use whyoom_report::{Cause, Finding};
use whyoom_track::framework::Framework;

use super::case::Case;
use super::graph_pools::PrivatePools;

pub fn find(case: &Case) -> Option<Finding> {
    let request = case.report.request.as_ref()?;
    let pools = case.device.pools.iter().zip(case.snapshot.pools.keys());
    let others = pools.filter(|(pool, _)| request.pool.as_ref() != Some(&pool.name));
    let private = PrivatePools::of(case);
    let others = others.filter_map(|(pool, kind)| {
        Some((pool.cached_bytes()?.saturating_sub(private.idle_in(pool)), pool, kind.framework()))
    });
    let (idle, pool, framework) = others.max_by_key(|&(idle, ..)| idle)?;
    // Every pool has some idle memory in regions that it could not give back.
    let is_enough = case.gain(idle) >= case.shortfall().max(1) && idle >= case.noticeable().min(32 << 20);
    if !is_enough || case.is_capped() {
        return None;
    }
    let library = case.report.stacks[request.stack].library.as_deref().unwrap_or("The caller");
    let caller = request.pool.as_ref().map_or(library.into(), |name| format!("The {name} pool"));
    let evidence = format!(
        "{caller} needs memory from the driver, which has {} left, while the {} pool keeps {} idle for itself.",
        Bytes(case.device_free()),
        pool.name,
        Bytes(idle),
    );
    // A pool that grows begins with a small region.
    let is_preallocated = pool.regions.len() <= 1 && pool.max_in_use_bytes < idle;
    let fix = match framework.and_then(Framework::terms) {
        Some(terms) if is_preallocated => terms.stop_preallocating,
        Some(terms) => terms.give_back,
        None if framework == Some(Framework::PyTorch) => {
            "Call torch.cuda.empty_cache() just before this line, or run it once at the start, before PyTorch's cache \
             has grown."
        }
        None => "Call cudaMemPoolTrimTo(pool, 0) before this, or lower the pool's cudaMemPoolAttrReleaseThreshold.",
    };
    Some(case.at_request(Cause::StarvedByPool, idle, evidence, fix.into()))
}
