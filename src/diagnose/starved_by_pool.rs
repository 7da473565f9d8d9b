//! The caller that failed is not the pool that holds the device's memory idle.

use super::case::Case;
use crate::report::Finding;
use crate::units::Bytes;

pub fn find(case: &Case) -> Option<Finding> {
    let request = case.report.request.as_ref()?;
    let others = case.device.pools.iter().filter(|pool| request.pool.as_ref() != Some(&pool.name));
    let (idle, pool) = others.filter_map(|pool| Some((pool.cached_bytes()?, pool))).max_by_key(|&(idle, _)| idle)?;
    // Every pool has some idle memory in regions that it could not give back.
    let is_enough = idle >= case.shortfall().max(1) && idle >= case.noticeable().min(32 << 20);
    if !is_enough || case.is_capped() {
        return None;
    }
    let library = case.report.stacks[request.stack].library.as_deref().unwrap_or("The caller");
    let caller = request.pool.as_ref().map_or(library.into(), |name| format!("The {name} pool"));
    let evidence = format!(
        "{caller} needs memory from the driver, which has {} left, while the {} pool keeps {} idle for itself.",
        Bytes(case.free()),
        pool.name,
        Bytes(idle),
    );
    let fix = match &pool.name[..] {
        "pytorch" => {
            "Call torch.cuda.empty_cache() just before this line, or run it once at the start, before PyTorch's \
                      cache has grown."
        }
        _ => "Call cudaMemPoolTrimTo(pool, 0) before this, or lower the pool's cudaMemPoolAttrReleaseThreshold.",
    };
    Some(case.at_request("starved-by-pool", idle, evidence, fix.into()))
}
