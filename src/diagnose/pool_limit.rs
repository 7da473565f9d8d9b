//! The device has room, but the pool's own cap does not.

use super::case::Case;
use crate::report::Finding;
use crate::units::Bytes;

pub fn find(case: &Case) -> Option<Finding> {
    let pool = case.failed_pool().filter(|_| case.is_capped())?;
    let evidence = format!(
        "The {} pool refused the request at {} in use, without asking the driver. The device still has {} free.",
        pool.name,
        Bytes(pool.in_use_bytes),
        Bytes(case.free()),
    );
    let (variable, settings) = case.allocator_settings();
    let setting = match settings.contains("per_process_memory_fraction") {
        true => format!("per_process_memory_fraction in {variable}"),
        false => "torch.cuda.set_per_process_memory_fraction()".into(),
    };
    let least = (100 * case.need()).div_ceil(case.device.total_bytes?).min(100) as f64 / 100.0;
    let fix = format!("Raise or remove {setting}. To get past this point it must be at least {least:.2}.");
    Some(case.at_request("pool-limit", case.free(), evidence, fix))
}
