//! The `.log` file: the summary, the findings, the failed request, the ledgers, the sites' stacks, and the BFC dumps.

use whyoom_report::put;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, NOT_OBSERVED, counted, heading, observed};
use whyoom_report::{Device, Excused, Report, Request};

use super::summary::summary;
use super::{bfc, findings, host, sites};

pub struct Log {
    pub text: String,
    dumps_at: usize,
}

impl Log {
    pub fn new(report: &Report) -> Log {
        let mut text = before_dumps(report);
        let dumps_at = text.len();
        dumps(&mut text, report);
        Log { text, dumps_at }
    }

    /// For a report that has new findings and holders. The dumps, which take most of the time, show neither.
    pub fn amend(&mut self, report: &Report) {
        let text = before_dumps(report);
        self.text.replace_range(..self.dumps_at, &text);
        self.dumps_at = text.len();
    }
}

pub fn log(report: &Report) -> String {
    Log::new(report).text
}

fn before_dumps(report: &Report) -> String {
    let mut out = summary(report);
    let process = &report.process;
    put!(out, "Command: {}", process.command.join(" "));
    put!(out, "Host {}, {:.1} s after the start, whyoom {}", process.host, report.seconds, report.version);
    if report.findings.len() > 1 {
        heading(&mut out, "Further findings");
        report.findings[1..].iter().for_each(|next| findings::in_full(&mut out, report, next, "Also", usize::MAX));
    }
    if !report.notes.is_empty() {
        heading(&mut out, "Notes");
        report.notes.iter().for_each(|note| put!(out, "{note}"));
    }
    if !report.excused.is_empty() {
        heading(&mut out, "Rises that were excused");
        report.excused.iter().for_each(|it| excused(&mut out, it));
    }
    if let Some(request) = &report.request {
        failed_request(&mut out, report, request);
    }
    if let Some(host) = &report.host {
        heading(&mut out, "Ledger of the host");
        host::ledger(&mut out, host);
    }
    report.devices.iter().for_each(|device| ledger(&mut out, device));
    sites::all(&mut out, report);
    out
}

fn dumps(out: &mut String, report: &Report) {
    for device in report.devices.iter().filter(|_| report.host.is_none()) {
        for pool in &device.pools {
            let what = if pool.is_unpooled() { "regions outside pools".into() } else { format!("{} pool", pool.name) };
            heading(out, &format!("BFC dump for the {what} on GPU {}", device.index));
            bfc::dump(out, report, Some(device.index), pool);
        }
    }
    for pool in &report.off_device_pools {
        heading(out, &format!("BFC dump for the {} pool in {} memory", pool.name, words::memory(pool.memory, None)));
        bfc::dump(out, report, None, pool);
    }
}

fn excused(out: &mut String, excused: &Excused) {
    let place = excused.location.as_ref().map_or(String::new(), |frame| format!(" at {}", words::place(Some(frame))));
    put!(out, "{:>12}  {}{place}", Bytes(excused.bytes).to_string(), excused.excuse);
    put!(out, "{:>12}    {}.", "", excused.meaning);
}

fn failed_request(out: &mut String, report: &Report, request: &Request) {
    heading(out, "The failed request");
    let size = request.bytes.map_or(format!("Size {NOT_OBSERVED}"), |bytes| format!("{bytes} bytes"));
    let from = request.pool.as_ref().map_or(String::new(), |pool| format!(" from the {pool} pool"));
    put!(out, "{size}{from}, on thread {}. Innermost frame first:", request.thread);
    sites::whole_stack(out, report, request.stack);
}

fn ledger(out: &mut String, device: &Device) {
    let names: Vec<&str> = [&device.name, &device.uuid].into_iter().flatten().map(String::as_str).collect();
    let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    heading(out, &format!("Ledger of GPU {}{names}", device.index));
    let mut row = |amount: String, what: &str| put!(out, "{amount:>12}  {what}");
    let ledger = &device.ledger;
    for pool in device.pools.iter().filter(|pool| !pool.is_unpooled()) {
        row(Bytes(pool.in_use_bytes).to_string(), &format!("live chunks in the {} pool", pool.name));
        row(observed(pool.cached_bytes()), &format!("idle cache of the {} pool", pool.name));
    }
    for share in &ledger.outside_pools {
        row(Bytes(share.bytes).to_string(), &format!("{} of {}", counted(share.regions, "region"), share.library));
    }
    match ledger.other_processes.as_deref() {
        None => row(NOT_OBSERVED.into(), "other processes (no list from NVML)"),
        Some([]) => row(Bytes(0).to_string(), "other processes"),
        Some(others) => others.iter().for_each(|other| row(observed(other.bytes), &words::other_process(other, 200))),
    }
    if let Some(bytes) = ledger.unlisted_bytes {
        row(Bytes(bytes).to_string(), "processes that NVML does not list here, such as another container's");
    }
    let unattributed = ledger.rest().map_or(NOT_OBSERVED.into(), words::signed);
    row(unattributed, "unattributed (contexts, code, graphs, rounding, and whatever above is not observed)");
    row(observed(ledger.free_bytes), "free");
    row(observed(device.total_bytes), "total");
}
