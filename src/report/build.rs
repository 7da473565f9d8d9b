//! Makes a report from a snapshot and from what was observed beside it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::loops::Unnamed;
use super::source::Sources;
use super::stacks::StackTable;
use super::{
    Device, DeviceProbe, Growth, MemoryKind, Process, Report, Request, SCHEMA, Timeline, Trigger, accounts, pools,
    sites,
};
use crate::diagnose::{Draft, Evidence};
use crate::framework::Framework;
use crate::ledger::{self, Memory, Origin, PoolKind, Snapshot, Time};
use crate::secrets;
use crate::shape::Shape;
use crate::stack::Stack;
use crate::symbols::Symbols;

/// A request that failed for want of memory.
#[derive(Clone, Debug)]
pub struct Failure {
    /// `None` for a device that could not be told.
    pub memory: Option<Memory>,
    pub bytes: Option<u64>,
    pub pool: PoolKind,
    pub call: Option<&'static str>,
    pub message: Option<String>,
    pub origin: Origin,
    pub shape: Option<Shape>,
    /// The pool gave up with no failed call to the driver.
    pub is_unasked: bool,
    /// What the driver refused, where that had to come in one piece. A pool asks for more than its caller wants.
    pub refused_bytes: Option<u64>,
    /// The pool's chunks are not known, so no cause can be told.
    pub is_opaque: bool,
}

impl Failure {
    pub fn new(memory: Option<Memory>, bytes: Option<u64>, pool: PoolKind, origin: Origin) -> Failure {
        Failure {
            memory,
            bytes,
            pool,
            call: None,
            message: None,
            origin,
            shape: None,
            is_unasked: false,
            refused_bytes: None,
            is_opaque: false,
        }
    }

    pub fn framework(&self) -> Option<Framework> {
        self.pool.framework().or_else(|| self.origin.stack.framework())
    }

    /// Whether a later call is another try at this one: through the same stack with any size, or, if it is the thread's
    /// very next, with the same size through a stack that differs in one frame.
    pub fn is_retried_by(&self, stack: &Stack, bytes: Option<u64>, is_next: bool) -> bool {
        *self.origin.stack == *stack || (is_next && self.bytes == bytes && self.origin.stack.is_nearly(stack))
    }

    pub fn is_at_the_line_of(&self, other: &Failure) -> bool {
        let (own, other) = (&self.origin.stack, &other.origin.stack);
        own.own_line().map_or_else(|| own == other, |line| Some(line) == other.own_line())
    }

    /// Whether the two fold into one report.
    pub fn is_same(&self, other: &Failure) -> bool {
        (self.bytes, self.memory) == (other.bytes, other.memory) && self.origin.stack == other.origin.stack
    }
}

#[derive(Debug)]
pub enum Occasion {
    Oom(Failure),
    Growth(ledger::Device, Growth),
    Watermark(ledger::Device, u64),
    Signal,
    Exit,
}

impl Occasion {
    fn failure(&self) -> Option<&Failure> {
        if let Occasion::Oom(failure) = self { Some(failure) } else { None }
    }
}

pub struct Observations {
    pub process: Process,
    pub start_folder: PathBuf,
    pub started: SystemTime,
    pub now: Time,
    pub probes: BTreeMap<ledger::Device, DeviceProbe>,
    pub notes: Vec<String>,
    pub allocator_settings: Option<(String, String)>,
}

impl Report {
    /// With nothing in it yet.
    pub(super) fn new(
        trigger: Trigger,
        process: Process,
        started: SystemTime,
        now: Time,
        notes: Vec<String>,
    ) -> Report {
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
            growth: None,
            watermark_bytes: None,
            findings: Vec::new(),
            notes,
            host: None,
            devices: Vec::new(),
            pinned: Vec::new(),
            managed: Vec::new(),
            off_device_pools: Vec::new(),
            loops: Vec::new(),
            sites: Vec::new(),
            timelines: Vec::new(),
            stacks: Vec::new(),
            frames: Vec::new(),
            file: None,
        }
    }
}

pub fn build(occasion: &Occasion, snapshot: Snapshot, mut seen: Observations, symbols: &mut Symbols) -> Draft {
    let mut report = Report::new(Trigger::Oom, seen.process, seen.started, seen.now, seen.notes);
    let mut stacks = StackTable::within_limits(&snapshot, occasion.failure());
    report.notes.extend(stacks.note());
    set_occasion(&mut report, occasion, &mut stacks);
    let loops = matches!(occasion, Occasion::Exit).then(|| Unnamed::of(&snapshot, &mut stacks));
    let mut evidence = Evidence { allocator_settings: seen.allocator_settings, ..Evidence::default() };
    let fullest = snapshot.devices.iter().rev().max_by_key(|(_, device)| (device.in_use(), device.peak));
    evidence.index = report.device.or(fullest.map(|(&index, _)| index));
    for (index, mut device) in snapshot.devices {
        let probe = seen.probes.remove(&index).unwrap_or_default();
        let pools = pools::build(&mut device, &probe, &mut stacks);
        let ledger = accounts::settle(&device, &pools, &probe, report.process.pid);
        let DeviceProbe { uuid, name, total: total_bytes, .. } = probe;
        report.devices.push(Device { index, uuid, name, total_bytes, peak_in_use_bytes: device.peak, ledger, pools });
        report.timelines.push(Timeline::of(MemoryKind::Device, Some(index), &device.readings, seen.now, &mut stacks));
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
    (report.stacks, report.frames) = stacks.resolve(symbols, Sources::new(&seen.start_folder, seen.started));
    report.sites = sites::collect(&report);
    report.loops = loops.unwrap_or_default().named(&report);
    report.timelines.iter_mut().for_each(|timeline| timeline.name_sites(&report.stacks, &report.frames));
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
    let memory = failure.memory.map(MemoryKind::of).unwrap_or_default();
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
