//! `worker-copy-on-write`: forked workers write to pages that they inherited, and so each gets a copy.

use whyoom_report::units::{Bytes, MIB};
use whyoom_report::words::counted;
use whyoom_report::{Cause, Finding, MemoryKind, Source};

use super::case::{Case, finding};

pub fn find(case: &Case) -> Option<Finding> {
    let host = case.host;
    let is_large = host.copied_bytes >= (host.job_bytes / 5).max(32 * MIB);
    let is_rising = host.copied_climb.is_some_and(|climb| climb.bytes >= (host.job_bytes / 20).max(16 * MIB));
    let workers = host.processes.iter().filter(|member| member.copied_bytes > 0);
    let parent = workers.clone().max_by_key(|member| member.copied_bytes)?.parent;
    if !(is_rising || (is_large && case.is_at_an_end())) {
        return None;
    }
    let more = if host.process_count > host.processes.len() as u64 { " or more" } else { "" };
    let (workers, copied) = (counted(workers.count() as u64, "forked worker"), Bytes(host.copied_bytes));
    let rose = host.copied_climb.map_or(String::new(), |climb| format!(" That {}.", case.rose(&climb)));
    // To read a Python object writes its reference count, which to read an array does not.
    let objects = case.sites(MemoryKind::Host).find(|site| site.source == Some(Source::Python));
    let objects = objects.filter(|site| parent == case.report.process.pid && site.bytes >= host.resident_bytes / 10);
    let made = objects.map_or(String::new(), |site| {
        format!(" Most likely it is the estimated {} of Python objects that one line made.", Bytes(site.bytes))
    });
    let evidence = format!("{workers}{more} made private copies of {copied} of their parent's memory.{rose}{made}");
    let fix = "Reading a Python object writes to it. Keep the data set in NumPy arrays, tensors or Arrow, and not in lists \
               or dicts of objects, or use fewer workers.";
    let found = finding(Cause::WorkerCopyOnWrite, true, host.copied_bytes, evidence, fix);
    let (location, rise) = (objects.and_then(|site| site.location.clone()), host.copied_climb.map(|it| case.rise(&it)));
    Some(Finding { location, rise, ..found })
}
