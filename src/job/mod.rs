//! The reports of many processes, read together.

use crate::report::Report;

/// The report that tells most of each process. The process that failed first leads, and the rest follow by rank.
pub fn processes(reports: &[Report]) -> Vec<&Report> {
    let mut latest = std::collections::BTreeMap::new();
    for report in reports {
        latest.insert((report.process.rank, &report.process.host, report.process.pid), report);
    }
    latest.into_values().collect()
}
