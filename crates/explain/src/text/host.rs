//! The parts of a report that are about host RAM.

use whyoom_report::put;
use whyoom_report::units::{Bytes, Seconds};
use whyoom_report::words::{self, by_signal, counted, limit_name, observed};
use whyoom_report::{Device, Host, Reason, Report, Trigger};

const MOST_PROCESSES: usize = 3;

/// The fullest GPU of a job that is running. Its state is a report on host RAM, but nothing is known to be wrong with that.
pub fn leading_gpu(report: &Report) -> Option<&Device> {
    let holds_memory = |device: &&Device| device.in_use_bytes() > 0 || device.ledger.cached_bytes > 0;
    let fullest = report.devices.iter().rev().filter(holds_memory).max_by_key(|device| device.in_use_bytes());
    fullest.filter(|_| report.trigger == Trigger::Running && report.host.is_some())
}

/// For a report with no failed request.
pub fn headline(report: &Report, host: &Host, who: &str) -> String {
    let ending = host.ending.unwrap_or_default();
    let what = match (report.trigger, host.reason) {
        (Trigger::Running, _) => "the job is still running".into(),
        (Trigger::Killed, _) if ending.by_oom_killer => "the kernel's OOM killer ended the job".into(),
        (Trigger::Killed, _) => format!("the job ended abruptly{}", ending.signal.map_or(String::new(), by_signal)),
        (_, Some(Reason::NearLimit)) => "host memory is near its limit".into(),
        (_, Some(Reason::SharedMemory)) => "/dev/shm is nearly full".into(),
        (_, Some(Reason::ChildKilled)) => {
            format!("a child process, pid {}, was killed", host.killed_child.unwrap_or(0))
        }
        _ => "host memory keeps growing".into(),
    };
    let seen = if report.trigger == Trigger::Killed { " when last seen," } else { "" };
    let on_gpu = |gpu: &Device| format!("{} in use on GPU {} and ", Bytes(gpu.in_use_bytes()), gpu.index);
    let (on_gpu, resident) = (leading_gpu(report).map(on_gpu).unwrap_or_default(), Bytes(host.resident_bytes));
    format!("{what} {who}: {on_gpu}{resident} resident{seen} {} after its start", Seconds(report.seconds))
}

/// The parts of the resident memory, each with a short name and a long one.
fn parts(host: &Host) -> Vec<(String, &'static str, &'static str)> {
    let free = host.free_in_heap_bytes.unwrap_or(0);
    let unexplained = words::signed(host.unexplained_bytes.saturating_sub_unsigned(free));
    let known = [
        (host.estimated_bytes, "sampled (an estimate)", "at the sampled sites (an estimate)"),
        (
            host.unsampled_object_bytes,
            "other Python objects",
            "CPython's arenas, filled while objects were not sampled",
        ),
        (host.pinned_bytes, "pinned", "pinned"),
        (free, "free in the heap", "free inside the heap"),
    ];
    let known = known.into_iter().enumerate().filter(|&(index, (bytes, ..))| index == 0 || bytes > 0);
    let rest = "unexplained (stacks, libraries' data, the allocator's overhead, inherited pages, the estimate's error)";
    known
        .map(|(_, (bytes, short, long))| (Bytes(bytes).to_string(), short, long))
        .chain([(unexplained, "unexplained", rest)])
        .collect()
}

pub fn first_screen(out: &mut String, host: &Host) {
    let parts: Vec<String> = parts(host).into_iter().map(|(amount, name, _)| format!("{amount} {name}")).collect();
    put!(out, "Host, {} resident:  {}", Bytes(host.resident_bytes), parts.join(" | "));
    if let Some(limit) = &host.limit {
        let (used, percent) = (Bytes(limit.used_bytes), limit.share_used() * 100.0);
        put!(out, "Limit: {} ({}), of which {used} is in use ({percent:.0}%).", Bytes(limit.bytes), limit_name(limit));
    }
    if host.process_count > 1 {
        let largest =
            host.processes.iter().take(MOST_PROCESSES).map(|it| format!("{} pid {}", Bytes(it.bytes), it.pid));
        let more = if host.process_count > MOST_PROCESSES as u64 { ", ..." } else { "" };
        let (count, largest) = (counted(host.process_count, "process"), largest.collect::<Vec<_>>().join(", "));
        put!(out, "The job's {count} use {}, with shared pages counted once: {largest}{more}", Bytes(host.job_bytes));
    }
}

pub fn ledger(out: &mut String, host: &Host) {
    parts(host).into_iter().for_each(|(amount, _, name)| put!(out, "{amount:>12}  {name}"));
    let (resident, anonymous) = (Bytes(host.resident_bytes), Bytes(host.anonymous_bytes));
    put!(out, "{resident:>12}  resident, without files' pages ({anonymous} anonymous, the rest shared)");
    put!(out, "One sample stands for about {}. Larger blocks are counted one by one.", Bytes(host.sample_width_bytes));
    let (used, size) = host.shared_memory.map(|space| (space.used_bytes, space.bytes)).unzip();
    put!(out, "/dev/shm: {} in use of {}", observed(used), observed(size));
    put!(out);
    put!(out, "{:>12} {:>12} {:>12} {:>8} {:>8}  process", "share", "resident", "copied", "pid", "parent");
    for member in &host.processes {
        let [share, resident, copied] = [member.bytes, member.resident_bytes, member.copied_bytes].map(Bytes);
        put!(out, "{share:>12} {resident:>12} {copied:>12} {:>8} {:>8}  {}", member.pid, member.parent, member.name);
    }
}
