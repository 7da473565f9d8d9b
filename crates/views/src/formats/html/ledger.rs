//! Where a device's memory is, or the process's host RAM, as the parts of one bar.

use serde::Serialize;
use whyoom_explain::text::host;
use whyoom_report::units::Bytes;
use whyoom_report::{Device, Host, words};

const MOST_PROCESSES: usize = 8;

#[derive(Serialize)]
pub struct Ledger {
    title: String,
    /// By this process: its chunks and its regions outside pools, or what is resident.
    in_use: u64,
    parts: Vec<Part>,
    lines: Vec<String>,
}

/// Its class in style.css, its name, and its bytes, which are negative where the other parts overlap.
#[derive(Serialize)]
struct Part(&'static str, &'static str, i128);

fn parts(all: &[(&'static str, &'static str, Option<i128>)]) -> Vec<Part> {
    all.iter().filter_map(|&(class, name, bytes)| Some(Part(class, name, bytes.filter(|&bytes| bytes != 0)?))).collect()
}

pub fn of_device(device: &Device) -> Ledger {
    let ledger = &device.ledger;
    let others = ledger.other_processes.as_deref().unwrap_or_default();
    let outside: u64 = ledger.outside_pools.iter().map(|share| share.bytes).sum();
    let mut lines = vec![format!("Peak in use: {}.", Bytes(device.peak_in_use_bytes))];
    lines.extend(ledger.outside_pools.iter().map(|share| {
        format!("{} is in {} of {}.", Bytes(share.bytes), words::counted(share.regions, "region"), share.library)
    }));
    lines.extend(others.iter().take(MOST_PROCESSES).map(|process| {
        let held = process.bytes.map_or("An unknown amount".into(), |bytes| Bytes(bytes).to_string());
        format!("{held} is held by {}.", words::other_process(process, 120))
    }));
    if ledger.other_processes.is_none() && ledger.rest().is_some() {
        lines.push("Other processes could not be listed; what they hold counts as unattributed.".into());
    }
    let title = [Some(format!("GPU {}", device.index)), device.total_bytes.map(|total| Bytes(total).to_string())];
    Ledger {
        title: title.into_iter().chain([device.name.clone()]).flatten().collect::<Vec<_>>().join(", "),
        in_use: ledger.live_chunk_bytes.saturating_add(outside),
        parts: parts(&[
            ("live", "live", Some(ledger.live_chunk_bytes.into())),
            ("cached", "cached", Some(ledger.cached_bytes.into())),
            ("outside", "outside pools", Some(outside.into())),
            ("others", "other processes", Some(others.iter().filter_map(|it| it.bytes).map(i128::from).sum())),
            (
                "unknown",
                if ledger.unlisted_bytes.is_some() { "unlisted processes, and unattributed" } else { "unattributed" },
                ledger.unattributed_bytes.map(i128::from),
            ),
            ("free", "free", ledger.free_bytes.map(i128::from)),
        ]),
        lines,
    }
}

pub fn of_host(host: &Host) -> Ledger {
    let free = i128::from(host.free_in_heap_bytes.unwrap_or(0));
    let mut text = String::new();
    host::first_screen(&mut text, host);
    Ledger {
        title: format!("Host, {} resident", Bytes(host.resident_bytes)),
        in_use: host.resident_bytes,
        parts: parts(&[
            ("live", "sampled (an estimate)", Some(host.estimated_bytes.into())),
            ("outside", "other Python objects", Some(host.unsampled_object_bytes.into())),
            ("others", "pinned", Some(host.pinned_bytes.into())),
            ("cached", "free in the heap", Some(free)),
            ("unknown", "unexplained", Some(i128::from(host.unexplained_bytes) - free)),
        ]),
        // The first line is the bar in words.
        lines: text.lines().skip(1).map(String::from).collect(),
    }
}
