//! The first screen.

use whyoom_report::put;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, counted, place_and_op, printable, shorten};
use whyoom_report::{
    Chunk, Device, MemoryKind, Outcome, Peak, Pool, Reason, Report, Request, Share, Site, Step, StepKind, Trigger,
};

use super::{bfc, findings, host, peak, shares};

/// It leaves two of 40 for the log's path and for how the job ended.
const MOST_LINES: usize = 38;
const MOST_SITES: usize = 8;
const MOST_SITES_BESIDE_A_PEAK: usize = 2;
const MOST_SITES_BESIDE_ROLES: usize = 3;
const MOST_SHARES: usize = 9;
const FEWEST_SHARES: usize = 3;
/// The table of live sites has this many lines besides its sites, which take two each.
const TABLE_LINES: usize = 4;
/// With fewer, the sites at the peak go before the live ones.
const LINES_FOR_BOTH_TABLES: usize = 24;
const MOST_NOTES: usize = 4;
const MOST_PROCESSES: usize = 3;

pub fn summary(report: &Report) -> String {
    let mut out = headline(report) + "\n";
    if let Some(request) = &report.request {
        if let Some(source) = request.location.as_ref().and_then(|at| at.source.as_ref()) {
            put!(out, "    {}", shorten(source, 110));
        }
        if let Some(words) = report.step.as_ref().and_then(Step::words) {
            put!(out, "  It failed {}.", shorten(&words, 160));
        }
        if let Some(message) = &request.message {
            put!(out, "  The error says: {}", shorten(message, 200));
        }
    }
    put!(out);
    findings::first_screen(&mut out, report);
    let shown = main_device(report).filter(|_| report.host.is_none()).or(host::leading_gpu(report));
    if let Some(device) = shown {
        one_device(&mut out, device, report.request.as_ref());
    }
    report.host.iter().for_each(|host| host::first_screen(&mut out, host));
    the_rest(&mut out, report, shown);
    let end = MOST_LINES - report.notes.len().min(MOST_NOTES);
    match shown.and_then(|device| report.peak_of(device.index)).filter(|_| report.trigger == Trigger::Exit) {
        Some(at_peak) => peak_and_live_sites(&mut out, report, shown, at_peak, end),
        None => {
            let has_roles = shown.is_some_and(|device| by_role(&mut out, report, device, end));
            let most = if has_roles { MOST_SITES_BESIDE_ROLES } else { MOST_SITES }.min(room_for_sites(&out, end));
            top_sites(&mut out, report, shown, most);
        }
    }
    for note in report.notes.iter().take(MOST_NOTES) {
        put!(out, "Note: {note}");
    }
    out
}

fn lines_left(out: &str, end: usize) -> usize {
    end.saturating_sub(out.lines().count())
}

/// In a table of live sites that must end by this line.
fn room_for_sites(out: &str, end: usize) -> usize {
    lines_left(out, end).saturating_sub(TABLE_LINES) / 2
}

/// For a job that is too large, or where one line holds most of the memory and so says little. Returns whether it is shown.
fn by_role(out: &mut String, report: &Report, device: &Device, end: usize) -> bool {
    let first = report.findings.first();
    let largest = report.sites.iter().find(|site| site.device == Some(device.index));
    let is_one_line =
        largest.is_some_and(|site| site.bytes > device.in_use_bytes() / 2 && site.bytes_per_step.is_none());
    let is_wanted = first.is_some_and(|it| it.needs_bytes.is_some()) || (is_one_line && device.shares.len() > 2);
    let (all, has_more) = (Share::if_telling(&device.shares), shares::has_more_to_come(&device.shares));
    // Its heading, its note, and the sites' table with one site.
    let most = MOST_SHARES.min(lines_left(out, end).saturating_sub(3 + TABLE_LINES + 2));
    if !is_wanted || all.is_empty() || most < FEWEST_SHARES {
        return false;
    }
    put!(out);
    put!(out, "{:>10}{}  role", "live", if has_more { "    to come" } else { "" });
    shares::rows(out, all, most, 0);
    let whole = all.iter().flat_map(|share| [share.bytes, share.to_come_bytes]).fold(0, u64::saturating_add);
    if first.and_then(|finding| finding.needs_bytes).is_some_and(|need| whole - whole / 20 > need) {
        put!(out, "These add up to more than the step needs, since they are not all there at once.");
    }
    true
}

fn peak_and_live_sites(out: &mut String, report: &Report, shown: Option<&Device>, at_peak: &Peak, end: usize) {
    put!(out);
    let is_live = |site: &Site| report.sites.iter().any(|live| live.is_same_place(site) && live.bytes == site.bytes);
    let is_roomy = lines_left(out, end) >= LINES_FOR_BOTH_TABLES;
    let most = if is_roomy && at_peak.sites.iter().all(is_live) {
        // The two tables would be the same, and the live one has the shapes.
        peak::overview(out, at_peak);
        MOST_SITES
    } else {
        let kept = if is_roomy { TABLE_LINES + 2 * MOST_SITES_BESIDE_A_PEAK } else { 1 };
        peak::within(out, at_peak, lines_left(out, end).saturating_sub(kept), MOST_SITES);
        MOST_SITES_BESIDE_A_PEAK
    };
    match most.min(room_for_sites(out, end)) {
        0 => put!(out),
        most => top_sites(out, report, shown, most),
    }
}

pub fn headline(report: &Report) -> String {
    let process = &report.process;
    let who = format!("({}pid {})", process.rank.map_or(String::new(), |rank| format!("rank {rank}, ")), process.pid);
    let gpu = report.device.map_or("the GPU".into(), |device| format!("GPU {device}"));
    let text = if let Some(request) = &report.request {
        failure(report, request, &gpu, &who)
    } else if let Some(host) = &report.host {
        host::headline(report, host, &who)
    } else if let Some(growth) = report.growth {
        let step = match growth.step_kind {
            StepKind::Backward => "backward call",
            StepKind::Site => "loop turn",
            StepKind::Second => "second",
        };
        let (from, to, steps) = (Bytes(growth.from_bytes), Bytes(growth.to_bytes), counted(growth.steps, step));
        format!("memory on {gpu} keeps growing {who}: what survives each step rose from {from} to {to} over {steps}")
    } else if let Some(level) = report.watermark_bytes {
        format!("memory in use on {gpu} has passed the watermark of {} {who}", Bytes(level))
    } else if report.trigger == Trigger::Exit {
        format!("memory at exit {who}")
    } else if report.trigger == Trigger::Running {
        format!("memory now {who}")
    } else {
        format!("memory at the signal {who}")
    };
    format!("whyoom: {}", printable(&text))
}

fn failure(report: &Report, request: &Request, gpu: &str, who: &str) -> String {
    let what = match request.memory {
        MemoryKind::Device => format!("{gpu} is out of memory"),
        MemoryKind::Pinned => "out of pinned host memory".into(),
        MemoryKind::Managed => "out of managed memory".into(),
        MemoryKind::Pageable => "a pool of host memory is full".into(),
        MemoryKind::Host if report.host.as_ref().is_some_and(|host| host.reason == Some(Reason::SharedMemory)) => {
            "/dev/shm is out of room".into()
        }
        MemoryKind::Host => "out of host memory".into(),
    };
    let tensor = words::tensor(request.dtype.as_deref(), request.shape.as_deref());
    let tensor = tensor.map_or(String::new(), |tensor| format!(", {tensor},"));
    let wanted = match (request.bytes, &request.call) {
        (Some(bytes), Some(call)) => format!("{} wanted by {call}", Bytes(bytes)),
        (Some(bytes), None) => format!("{} wanted", Bytes(bytes)),
        (None, Some(call)) => format!("{call} failed"),
        (None, None) => "a request failed".into(),
    };
    let at = place_and_op(request.location.as_ref(), report.stacks[request.stack].op.as_deref());
    let times = if request.count > 1 { format!(", {} times", request.count) } else { String::new() };
    let outcome = match request.outcome {
        Some(Outcome::Caught) => "; the job caught it",
        Some(Outcome::Fatal) => "; it ended the job",
        None => "",
    };
    format!("{what} {who}: {wanted}{tensor} at {at}{times}{outcome}")
}

fn main_device(report: &Report) -> Option<&Device> {
    // The findings are about the fullest device.
    let highest = report.leading_peak().filter(|_| report.findings.is_empty()).map(|peak| peak.device);
    let named = report.devices.iter().find(|device| Some(device.index) == report.device.or(highest));
    named.or_else(|| report.devices.iter().rev().max_by_key(|device| (device.in_use_bytes(), device.peak_in_use_bytes)))
}

fn one_device(out: &mut String, device: &Device, request: Option<&Request>) {
    let ledger = &device.ledger;
    let mut parts = Vec::new();
    if ledger.live_chunk_bytes > 0 || ledger.cached_bytes > 0 {
        parts.push(format!("{} live", Bytes(ledger.live_chunk_bytes)));
    }
    if ledger.cached_bytes > 0 {
        parts.push(format!("{} cached", Bytes(ledger.cached_bytes)));
    }
    if !ledger.outside_pools.is_empty() {
        let names = ledger.outside_pools.iter().map(|share| share.library.split(".so").next().unwrap_or_default());
        let bytes = Bytes(ledger.outside_pools.iter().map(|share| share.bytes).sum());
        parts.push(format!("{bytes} {}", shorten(&names.collect::<Vec<_>>().join(", "), 40)));
    }
    let others = ledger.other_processes.as_deref().unwrap_or_default();
    if let Some(bytes) = others.iter().filter_map(|process| process.bytes).reduce(|a, b| a + b) {
        parts.push(format!("{} other processes", Bytes(bytes)));
    }
    parts.extend(ledger.unlisted_bytes.map(|bytes| format!("{} unlisted processes", Bytes(bytes))));
    parts.extend(ledger.rest().map(|bytes| format!("{} unattributed", words::signed(bytes))));
    parts.extend(ledger.free_bytes.map(|bytes| format!("{} free", Bytes(bytes))));
    let total = device.total_bytes.map_or(String::new(), |total| format!(", {}", Bytes(total)));
    put!(out, "GPU {}{total}:  {}", device.index, parts.join(" | "));

    let has_failed = |pool: &Pool| request.is_some_and(|request| request.pool.as_ref() == Some(&pool.name));
    let weight = |pool: &&Pool| (has_failed(pool), pool.reserved_bytes.unwrap_or(pool.in_use_bytes));
    if let Some(pool) = device.pools.iter().max_by_key(weight) {
        if !pool.chunks.is_empty() && !pool.is_async {
            put!(out, "{}", bfc::occupancy(pool));
        }
        let gaps = pool.largest_free_chunk_bytes.zip(pool.fragmentation).map(|(largest, share)| {
            format!(
                " Largest free chunk in the {} pool: {} (fragmentation {:.0}%).",
                pool.name,
                Bytes(largest),
                share * 100.0
            )
        });
        let limit = pool.limit_bytes.filter(|&limit| !pool.is_unpooled() && Some(limit) >= pool.reserved_bytes);
        let limit = limit.map_or(String::new(), |limit| format!(" Limit: {}.", Bytes(limit)));
        put!(out, "Peak in use: {}.{limit}{}", Bytes(device.peak_in_use_bytes), gaps.unwrap_or_default());
    }
    for process in others.iter().take(MOST_PROCESSES) {
        let held = process.bytes.map_or("An unknown amount".into(), |bytes| Bytes(bytes).to_string());
        put!(out, "{held} is held by {}", words::other_process(process, 70));
    }
    if ledger.other_processes.is_none() && ledger.rest().is_some() {
        put!(out, "Other processes could not be listed; what they hold counts as unattributed.");
    }
}

fn the_rest(out: &mut String, report: &Report, shown: Option<&Device>) {
    let others = report.devices.iter().filter(|device| shown.is_none_or(|shown| shown.index != device.index));
    let mut parts: Vec<String> = others.map(|d| format!("{} on GPU {}", Bytes(d.in_use_bytes()), d.index)).collect();
    let total = |chunks: &[Chunk]| Bytes(chunks.iter().map(|chunk| chunk.bytes).sum());
    parts.extend((!report.pinned.is_empty()).then(|| format!("{} pinned", total(&report.pinned))));
    parts.extend((!report.managed.is_empty()).then(|| format!("{} managed", total(&report.managed))));
    let pageable = report.off_device_pools.iter().filter(|pool| pool.memory == MemoryKind::Pageable);
    parts.extend(pageable.map(|pool| format!("{} in the {} pool of host memory", Bytes(pool.in_use_bytes), pool.name)));
    if !parts.is_empty() {
        put!(out, "In use elsewhere: {}", parts.join(", "));
    }
}

fn top_sites(out: &mut String, report: &Report, shown: Option<&Device>, most: usize) {
    let failed_kind = report.request.as_ref().map(|request| request.memory).filter(|&kind| kind != MemoryKind::Device);
    let is_relevant = |site: &&Site| match (failed_kind, shown) {
        (_, None) if report.host.is_some() => site.device.is_none(),
        (Some(kind), _) => site.memory == kind,
        (None, Some(device)) => site.device == Some(device.index),
        (None, None) => true,
    };
    let sites: Vec<&Site> = report.sites.iter().filter(is_relevant).collect();
    let rate = |site: &Site| {
        let by_the_clock = site.climb.map(|climb| format!("+{}/s", Bytes(climb.bytes_per_second)));
        site.bytes_per_step.map(|bytes| format!("+{}/step", Bytes(bytes))).or(by_the_clock)
    };
    let has_trends = sites.iter().take(most).any(|site| rate(site).is_some());
    let trend = |text: &str| if has_trends { format!("{text:>16}  ") } else { String::new() };
    if !sites.is_empty() {
        put!(out);
        put!(
            out,
            "{:>10} {:>6}  {}site",
            if report.host.is_some() && shown.is_none() { "estimate" } else { "live" },
            "count",
            trend("trend")
        );
    }
    for (index, site) in sites.iter().enumerate().take(most) {
        let (rate, pinned) =
            (rate(site).unwrap_or_default(), report.host.is_some() && site.memory == MemoryKind::Pinned);
        let at = words::site(site) + if pinned { ", pinned" } else { "" };
        put!(out, "{:>10} {:>6}  {}{at}", Bytes(site.bytes), words::brief(site.count), trend(&rate));
        // The ops of one graph share a line.
        let is_new = sites[..index].iter().all(|earlier| earlier.location != site.location);
        if let Some(source) = site.location.as_ref().and_then(|at| at.source.as_ref()).filter(|_| is_new) {
            put!(out, "{:21}{}{}", "", trend(""), shorten(source, 95 - trend("").len()));
        }
    }
    if let Some(rest) = sites.get(most..).filter(|rest| !rest.is_empty()) {
        let count = rest.iter().fold(0u64, |sum, site| sum.saturating_add(site.count));
        let bytes = Bytes(rest.iter().map(|site| site.bytes).sum());
        put!(
            out,
            "{bytes:>10} {:>6}  {}at {}",
            words::brief(count),
            trend(""),
            counted(rest.len() as u64, "other site")
        );
    }
    put!(out);
}
