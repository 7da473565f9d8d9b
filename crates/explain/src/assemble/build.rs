//! Makes a report from a snapshot and from what was observed beside it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use whyoom_report::{Device, MemoryKind, Process, Report, Request, SCHEMA, Trigger};
use whyoom_track::ledger::{self, Memory, PoolKind, Snapshot};
use whyoom_track::time::Time;

use super::stacks::StackTable;
use super::{accounts, loops, peaks, pools, sites, timeline};
use crate::causes::{Draft, Evidence};
use crate::occasion::{Failure, Occasion};
use crate::probes::device::DeviceProbe;
use crate::probes::source::Sources;
use crate::probes::symbols::Symbols;
use crate::roles::Sorted;
use crate::secrets;
use crate::setup::Model;

pub struct Observations {
    pub process: Process,
    pub start_folder: PathBuf,
    pub started: SystemTime,
    pub now: Time,
    pub probes: BTreeMap<ledger::Device, DeviceProbe>,
    pub notes: Vec<String>,
    pub allocator_settings: Option<(String, String)>,
}

pub fn empty_report(trigger: Trigger, process: Process, started: SystemTime, now: Time, notes: Vec<String>) -> Report {
    let time = started + Duration::from_nanos(now.0);
    Report {
        schema: SCHEMA,
        version: env!("CARGO_PKG_VERSION").into(),
        trigger,
        unix_time_ms: time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
        seconds: now.seconds(),
        process,
        device: None,
        request: None,
        step: None,
        growth: None,
        watermark_bytes: None,
        findings: Vec::new(),
        excused: Vec::new(),
        notes,
        host: None,
        devices: Vec::new(),
        pinned: Vec::new(),
        managed: Vec::new(),
        off_device_pools: Vec::new(),
        loops: Vec::new(),
        sites: Vec::new(),
        peaks: Vec::new(),
        timelines: Vec::new(),
        stacks: Vec::new(),
        frames: Vec::new(),
        file: None,
    }
}

pub fn build(occasion: &Occasion, snapshot: Snapshot, mut seen: Observations, symbols: &mut Symbols) -> Draft {
    let mut report = empty_report(Trigger::Oom, seen.process, seen.started, seen.now, seen.notes);
    let mut stacks = StackTable::within_limits(&snapshot, occasion.failure());
    report.notes.extend(stacks.note());
    set_occasion(&mut report, occasion, &mut stacks);
    let loops = matches!(occasion, Occasion::Exit).then(|| loops::Unnamed::of(&snapshot, &mut stacks));
    let mut evidence = Evidence { allocator_settings: seen.allocator_settings, ..Evidence::default() };
    let fullest = snapshot.devices.iter().rev().max_by_key(|(_, device)| (device.in_use(), device.peak));
    evidence.index = report.device.or(fullest.map(|(&index, _)| index));
    let mut at_peaks = Vec::new();
    for (index, mut device) in snapshot.devices {
        at_peaks.extend(device.at_peak.take().map(|peak| (index, peak)));
        let probe = seen.probes.remove(&index).unwrap_or_default();
        let pools = pools::build(&mut device, &probe, &mut stacks);
        let ledger = accounts::settle(&device, &pools, &probe, report.process.pid);
        let DeviceProbe { uuid, name, total: total_bytes, .. } = probe;
        let (peak_in_use_bytes, shares) = (device.peak, Sorted::of(&device, None, &Model::default()).tally().shares());
        report.devices.push(Device { index, uuid, name, total_bytes, peak_in_use_bytes, ledger, pools, shares });
        report.timelines.push(timeline::of_readings(
            MemoryKind::Device,
            Some(index),
            &device.readings,
            seen.now,
            &mut stacks,
        ));
        if evidence.index == Some(index) {
            evidence.device = device;
        }
    }
    for (address, region) in &snapshot.off_device {
        let list = match region.memory {
            Memory::Pinned => &mut report.pinned,
            Memory::Managed => &mut report.managed,
            _ => continue,
        };
        list.push(pools::whole_region(*address, region, &mut stacks));
    }
    let off_device_pools = snapshot.off_device_pools.into_iter();
    report.off_device_pools = off_device_pools.map(|(key, pool)| pools::off_device(key, pool, &mut stacks)).collect();
    let peaks: Vec<_> = at_peaks.iter().map(|(index, peak)| peaks::Unnamed::of(*index, peak, &mut stacks)).collect();
    let sources = evidence.sources.insert(Sources::new(&seen.start_folder, seen.started));
    (report.stacks, report.frames) = stacks.resolve(symbols, sources);
    report.sites = sites::collect(&report);
    report.peaks = peaks.into_iter().map(|peak| peak.named(&report)).collect();
    report.loops = loops.unwrap_or_default().named(&report);
    report.timelines.iter_mut().for_each(|timeline| timeline::name_sites(timeline, &report.stacks, &report.frames));
    if let Some(request) = &mut report.request {
        request.location = report.stacks[request.stack].location.map(|frame| report.frames[frame].clone());
    }
    evidence.failure = occasion.failure().cloned();
    Draft::new(report, Evidence { stacks: stacks.ids, ..evidence })
}

fn set_occasion(report: &mut Report, occasion: &Occasion, stacks: &mut StackTable) {
    match *occasion {
        Occasion::Oom(ref failure) => {
            let request = request(failure, stacks);
            (report.trigger, report.device, report.request) = (Trigger::Oom, request.device, Some(request));
        }
        Occasion::Growth(device, growth) => {
            (report.trigger, report.device, report.growth) = (Trigger::Growth, Some(device), Some(growth));
        }
        Occasion::Watermark(device, level) => {
            (report.trigger, report.device, report.watermark_bytes) = (Trigger::Watermark, Some(device), Some(level));
        }
        Occasion::Signal => report.trigger = Trigger::Signal,
        Occasion::Exit => report.trigger = Trigger::Exit,
    }
}

fn request(failure: &Failure, stacks: &mut StackTable) -> Request {
    let memory = failure.memory.map(pools::memory_kind).unwrap_or_default();
    let device = if let Some(Memory::Device(device)) = failure.memory { Some(device) } else { None };
    Request {
        bytes: failure.bytes,
        device,
        shape: failure.shape.map(|shape| shape.sizes().collect()),
        dtype: failure.shape.map(|shape| shape.dtype().into()),
        memory,
        call: failure.call.map(String::from),
        pool: (failure.pool != PoolKind::Unpooled).then(|| pools::name(failure.pool)),
        message: failure.message.as_deref().map(secrets::text),
        count: 1,
        thread: failure.origin.thread,
        location: None,
        outcome: None,
        stack: stacks.origin(&failure.origin).stack,
    }
}
