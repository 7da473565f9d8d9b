//! All that a report says of one GPU, or of host, pinned, managed or pageable memory.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;
use whyoom_report::units::Bytes;
use whyoom_report::{Device, MemoryKind, Report, StackId, Trigger, words};

use super::chunks::{self, Map};
use super::ledger::{self, Ledger};
use super::palette::{Key, Palette, concerned};
use super::shares;
use super::timeline::Chart;

#[derive(Serialize)]
pub struct Memory<'a> {
    name: String,
    is_estimate: bool,
    /// Whether the report has only the largest sites and stacks, and no chunks.
    is_partial: bool,
    ledger: Option<Ledger>,
    timeline: Option<Chart<'a>>,
    shares: Vec<shares::Row<'a>>,
    maps: Vec<Map>,
    sites: Vec<Site<'a>>,
    peak: Option<Peak<'a>>,
}

#[derive(Serialize)]
struct Peak<'a> {
    title: String,
    moment: String,
    source: Option<&'a str>,
    /// Whether it goes before what is live.
    is_first: bool,
    shares: Vec<shares::Row<'a>>,
    sites: Vec<Site<'a>>,
}

#[derive(Serialize)]
struct Site<'a> {
    name: String,
    source: Option<&'a str>,
    colour: Option<usize>,
    bytes: u64,
    count: u64,
    trend: Option<String>,
    /// Each with its bytes and its count.
    stacks: Vec<(StackId, u64, u64)>,
}

pub fn all<'a>(report: &'a Report, earlier: &[&Report]) -> Vec<Memory<'a>> {
    keys(report).into_iter().map(|key| one(report, key, earlier)).collect()
}

/// The one that the report is about comes first.
pub fn keys(report: &Report) -> Vec<Key> {
    let keys: BTreeSet<Key> = (report.devices.iter().map(|device| (MemoryKind::Device, Some(device.index))))
        .chain(report.host.iter().map(|_| (MemoryKind::Host, None)))
        .chain(report.off_device_pools.iter().map(|pool| (pool.memory, None)))
        .chain(report.timelines.iter().map(|timeline| (timeline.memory, timeline.device)))
        .chain(report.sites.iter().map(|site| (site.memory, site.device)))
        .collect();
    let highest = report.leading_peak().filter(|_| report.findings.is_empty());
    let largest = highest.map_or(&report.sites, |peak| &peak.sites).first().map(|site| (site.memory, site.device));
    let mut keys = Vec::from_iter(keys);
    keys.sort_by_key(|&key| Reverse(Some(key) == concerned(report).or(largest)));
    keys
}

fn device(report: &Report, key: Key) -> Option<&Device> {
    report.devices.iter().find(|device| key == (MemoryKind::Device, Some(device.index)))
}

pub fn ledger(report: &Report, key: Key) -> Option<Ledger> {
    let host = report.host.as_ref().filter(|_| key.0 == MemoryKind::Host);
    device(report, key).map(ledger::of_device).or(host.map(ledger::of_host))
}

fn one<'a>(report: &'a Report, key: Key, earlier: &[&Report]) -> Memory<'a> {
    let device = device(report, key);
    let sites = || report.sites.iter().filter(|site| (site.memory, site.device) == key);
    let mut palette = Palette::default();
    let past = report.past_peaks().iter().find(|peak| key == (MemoryKind::Device, Some(peak.device)));
    let is_exit = report.trigger == Trigger::Exit;
    // The largest of the first table come first, and then those that were large once.
    let first = past.iter().filter(|_| is_exit).flat_map(|peak| &peak.sites).chain(sites());
    first.take(3).for_each(|site| _ = palette.colour(site.location.as_ref(), site.op.as_deref()));
    Memory {
        name: words::memory(key.0, key.1),
        is_estimate: key.0 == MemoryKind::Host,
        is_partial: report.host.is_some(),
        ledger: ledger(report, key),
        timeline: Chart::of(report, key, device, earlier, &mut palette),
        shares: device.map(|device| shares::rows(&device.shares)).unwrap_or_default(),
        maps: chunks::maps(report, key, device),
        sites: sites().map(|it| site(it, &mut palette)).collect(),
        peak: past.map(|it| peak(it, is_exit, &mut palette)),
    }
}

fn peak<'a>(peak: &'a whyoom_report::Peak, is_first: bool, palette: &mut Palette<'a>) -> Peak<'a> {
    Peak {
        title: format!("At the peak of {}", Bytes(peak.bytes)),
        moment: format!("It came {}", words::moment(peak)),
        source: peak.location.as_ref().and_then(|at| at.source.as_deref()),
        is_first,
        shares: shares::rows(&peak.shares),
        sites: peak.sites.iter().map(|it| site(it, palette)).collect(),
    }
}

fn site<'a>(site: &'a whyoom_report::Site, palette: &mut Palette<'a>) -> Site<'a> {
    let by_the_clock = site.climb.map(|climb| format!("+{}/s", Bytes(climb.bytes_per_second)));
    Site {
        name: words::site(site),
        source: site.location.as_ref().and_then(|at| at.source.as_deref()),
        colour: palette.colour(site.location.as_ref(), site.op.as_deref()),
        bytes: site.bytes,
        count: site.count,
        trend: site.bytes_per_step.map(|bytes| format!("+{}/step", Bytes(bytes))).or(by_the_clock),
        stacks: site.stacks.iter().map(|share| (share.stack, share.bytes, share.count)).collect(),
    }
}
