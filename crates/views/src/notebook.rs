//! The answers that the Python module gets from the shim, as JSON. python/whyoom reads these keys.

use serde_json::json;
use whyoom_explain::{assemble, text};
use whyoom_report::units::Bytes;
use whyoom_report::{MemoryKind, Report, Site, words};
use whyoom_track::ledger::Outline;

use crate::formats;

const MOST_SITES: usize = 20;

pub fn mark(seconds: f64, outline: &Outline) -> String {
    let in_use: u64 = outline.devices.values().flat_map(|device| &device.live).map(|share| share.bytes).sum();
    json!({"seconds": seconds, "in_use_bytes": in_use}).to_string()
}

pub fn report(report: &Report) -> String {
    let (json, html) = (serde_json::to_string(report).unwrap_or_default(), formats::html(std::slice::from_ref(report)));
    json!({"json": json, "summary": text::summary(report), "log": text::log(report), "html": html}).to_string()
}

/// `before` is what was in use on the devices at the mark.
pub fn since(report: Report, seconds: f64, before: u64) -> String {
    let on_devices = |sites: &[Site]| -> u64 {
        sites.iter().filter(|site| site.memory == MemoryKind::Device).map(|site| site.bytes).sum()
    };
    let now = on_devices(&report.sites);
    let sites = assemble::made_since(report, seconds);
    let bytes = on_devices(&sites);
    let (made, from, to) = (Bytes(bytes), Bytes(before), Bytes(now));
    let text = format!("{made} has been made on the GPU and is still alive. In use: {from} then, {to} now.");
    let sites: Vec<_> = sites.iter().map(|site| (site, words::site(site))).collect();
    json!({"bytes": bytes, "in_use_bytes": now, "text": text + &table(&sites), "sites": sites}).to_string()
}

fn table(sites: &[(&Site, String)]) -> String {
    let mut lines = Vec::new();
    if !sites.is_empty() {
        lines.extend([String::new(), format!("{:>10} {:>6}  site", "live", "count")]);
    }
    let has_several_devices = sites.iter().any(|(site, _)| site.device.is_some_and(|device| device > 0));
    for (site, name) in sites.iter().take(MOST_SITES) {
        let memory = match site.device {
            Some(device) if has_several_devices => format!(", GPU {device}"),
            Some(_) => String::new(),
            None => format!(", {:?}", site.memory).to_lowercase(),
        };
        lines.push(format!("{:>10} {:>6}  {name}{memory}", Bytes(site.bytes), site.count));
        lines.extend(site.location.as_ref().and_then(|at| at.source.as_ref()).map(|line| format!("{:21}{line}", "")));
    }
    if let Some(rest) = sites.get(MOST_SITES..).filter(|rest| !rest.is_empty()) {
        let (bytes, count) = rest.iter().fold((0, 0), |sum, (site, _)| (sum.0 + site.bytes, sum.1 + site.count));
        lines.push(format!("{:>10} {count:>6}  at {}", Bytes(bytes), words::counted(rest.len() as u64, "other site")));
    }
    lines.iter().flat_map(|line| ["\n".into(), words::printable(line)]).collect()
}
