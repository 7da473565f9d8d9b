//! The device has room, but the pool's own cap does not.

use whyoom_report::units::Bytes;
use whyoom_report::{Cause, Finding};
use whyoom_track::framework::Framework;

use super::case::Case;

pub fn find(case: &Case) -> Option<Finding> {
    let pool = case.failed_pool().filter(|_| case.is_capped())?;
    let evidence = format!(
        "The {} pool refused the request at {} in use, without asking the driver. The device still has {} free.",
        pool.name,
        Bytes(pool.in_use_bytes),
        Bytes(case.device_free()),
    );
    let (variable, settings) = case.allocator_settings();
    let setting = match case.framework().and_then(Framework::terms) {
        Some(terms) => terms.cap.into(),
        None if settings.contains("per_process_memory_fraction") => {
            format!("per_process_memory_fraction in {variable}")
        }
        None => "torch.cuda.set_per_process_memory_fraction()".into(),
    };
    let need = if case.uses_pytorch() { case.need() } else { pool.in_use_bytes.saturating_add(case.wanted()) };
    let least = match case.framework() {
        Some(Framework::TensorFlow | Framework::CuPy) => Bytes(need).to_string(),
        _ => format!("{:.2}", (100 * need).div_ceil(case.device.total_bytes?).min(100) as f64 / 100.0),
    };
    let fix = format!("Raise or remove {setting}. To get past this point it must be at least {least}.");
    Some(case.at_request(Cause::PoolLimit, case.device_free(), evidence, fix))
}
