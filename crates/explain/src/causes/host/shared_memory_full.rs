//! `shared-memory-full`: there is no room in `/dev/shm`, through which a DataLoader's workers send their batches.

use whyoom_report::units::Bytes;
use whyoom_report::{Cause, Finding, MemoryKind, Reason, Source};

use super::case::{Case, finding};

pub fn find(case: &Case) -> Option<Finding> {
    let (host, space) = (case.host, case.host.shared_memory?);
    let held = case.sites(MemoryKind::Host).find(|site| site.source == Some(Source::SharedMemory));
    let held = held.filter(|site| site.bytes >= space.bytes / 4);
    let is_the_reason = host.reason == Some(Reason::SharedMemory);
    if !(is_the_reason || (space.is_nearly_full() && case.is_at_an_end() && held.is_some())) {
        return None;
    }
    let request = case.report.request.as_ref().filter(|_| is_the_reason);
    let wanted = request.and_then(|request| request.bytes);
    let wanted = wanted.map_or(String::new(), |bytes| format!(", so {} more does not fit", Bytes(bytes)));
    let line = held.map_or(String::new(), |site| format!(" One line keeps an estimated {} mapped.", Bytes(site.bytes)));
    let evidence =
        format!("/dev/shm has {} and {} is in use{wanted}.{line}", Bytes(space.bytes), Bytes(space.used_bytes));
    let keep = if held.is_some() { "Keep x.clone() and not a DataLoader's batch itself, or make" } else { "Make" };
    let fix = format!(
        "{keep} /dev/shm larger (docker run --shm-size=8g; in Kubernetes, an emptyDir with medium: Memory), or lower \
         num_workers, prefetch_factor or the batch size."
    );
    let location = held.and_then(|site| site.location.clone()).or_else(|| request?.location.clone());
    Some(Finding { location, ..finding(Cause::SharedMemoryFull, is_the_reason, space.used_bytes, evidence, &fix) })
}
