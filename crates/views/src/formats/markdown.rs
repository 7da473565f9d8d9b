//! GitHub-flavoured Markdown, to paste into a bug report.
//!
//! Whatever comes from the job is inside code, where nothing is markup, a link or a mention.

use whyoom_explain::text::findings::verdict;
use whyoom_explain::text::{headline, shares, summary};
use whyoom_report::put;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, counted, printable, shorten};
use whyoom_report::{Device, MemoryKind, Report, Share, Site, StackId};

use crate::job;

// These keep it within the 65,536 characters that GitHub takes in an issue.
const MOST_SITES: usize = 20;
const MOST_SITES_BESIDE_A_PEAK: usize = 5;
const MOST_SHARES: usize = 12;
const MOST_PROCESSES: usize = 16;
const MOST_FRAMES: usize = 20;
const LONGEST_LINE: usize = 240;
const LONGEST_COMMAND: usize = 2000;

pub fn markdown(reports: &[Report]) -> String {
    let processes = job::processes(reports);
    let Some((lead, others)) = processes.split_first() else { return String::new() };
    let mut out = String::new();
    put!(out, "## whyoom: {} report", lead.trigger.name());
    block(&mut out, &summary(lead), 2 * LONGEST_LINE);
    facts(&mut out, lead);
    let peak = lead.leading_peak();
    if let Some(peak) = peak {
        by_role(&mut out, &format!("Memory at the peak of GPU {} by role", peak.device), "At peak", &peak.shares);
        sites(
            &mut out,
            &format!("Memory at the peak of GPU {} by site", peak.device),
            "At peak",
            &peak.sites,
            MOST_SITES,
        );
    }
    if let Some(device) = main_device(lead) {
        by_role(&mut out, &format!("Live memory on GPU {} by role", device.index), "Live", &device.shares);
    }
    let title = if lead.host.is_some() { "The largest sites" } else { "Live memory by site" };
    sites(&mut out, title, "Live", &lead.sites, if peak.is_some() { MOST_SITES_BESIDE_A_PEAK } else { MOST_SITES });
    if let Some(request) = &lead.request {
        stack(&mut out, "Stack of the failed request", lead, request.stack);
    }
    let (title, largest) = match peak {
        Some(peak) => ("Stack of the largest site at the peak", peak.sites.first()),
        None => ("Stack of the largest site", lead.sites.first()),
    };
    if let Some(share) = largest.and_then(|site| site.stacks.first()) {
        stack(&mut out, title, lead, share.stack);
    }
    other_processes(&mut out, others);
    out
}

fn facts(out: &mut String, report: &Report) {
    let process = &report.process;
    put!(out);
    put!(out, "- Command: {}", code(&shorten(&process.command.join(" "), LONGEST_COMMAND)));
    put!(out, "- Host: {}, {:.1} s after the start", line(&process.host), report.seconds);
    for device in report.devices.iter().take(MOST_PROCESSES) {
        let name = device.name.as_ref().map_or(String::new(), |name| line(name) + ", ");
        let total = device.total_bytes.map_or(String::new(), |total| format!("{}, ", Bytes(total)));
        put!(out, "- GPU {}: {name}{total}peak in use {}", device.index, Bytes(device.peak_in_use_bytes));
    }
    put!(out, "- whyoom {}", line(&report.version));
}

/// The one that the report is about, or else the fullest.
fn main_device(report: &Report) -> Option<&Device> {
    let in_use = |device: &Device| device.shares.iter().map(|share| share.bytes).fold(0, u64::saturating_add);
    report.devices.iter().rev().max_by_key(|device| (Some(device.index) == report.device, in_use(device)))
}

fn by_role(out: &mut String, title: &str, column: &str, all: &[Share]) {
    if Share::if_telling(all).is_empty() {
        return;
    }
    let to_come = |cell: &str| if shares::has_more_to_come(all) { format!("{cell}|") } else { String::new() };
    let amount = |bytes| if bytes == 0 { "-".into() } else { Bytes(bytes).to_string() };
    heading(out, title);
    put!(out, "| {column} |{} Role | Part | Mostly |", to_come(" To come "));
    put!(out, "|--:|{}---|---|---|", to_come("--:"));
    for (name, share) in shares::folded(all, MOST_SHARES) {
        // A name with a part has the job's text in it.
        let role = if share.part.is_some() { share.role.words() } else { &name };
        let [part, tensor] = [&share.part, &share.tensor].map(|text| text.as_deref().map(cell).unwrap_or_default());
        let to_come = to_come(&format!(" {} ", amount(share.to_come_bytes)));
        put!(out, "| {} |{to_come} {role} | {part} | {tensor} |", amount(share.bytes));
    }
}

fn sites(out: &mut String, title: &str, column: &str, sites: &[Site], most: usize) {
    if sites.is_empty() {
        return;
    }
    heading(out, title);
    put!(out, "| {column} | Count | Memory | Site | Source |");
    put!(out, "|--:|--:|---|---|---|");
    for site in sites.iter().take(most) {
        let about = if site.memory == MemoryKind::Host { "about " } else { "" };
        let (memory, at) = (words::memory(site.memory, site.device), cell(&words::site(site)));
        let source = site.location.as_ref().and_then(|at| at.source.as_deref()).map(cell).unwrap_or_default();
        put!(out, "| {about}{} | {} | {memory} | {at} | {source} |", Bytes(site.bytes), site.count);
    }
    and_more(out, sites.len().saturating_sub(most), "smaller site");
}

fn stack(out: &mut String, title: &str, report: &Report, stack: StackId) {
    let stack = &report.stacks[stack];
    let frames = if stack.python.is_empty() { &stack.native } else { &stack.python };
    let mut text = String::new();
    for frame in frames.iter().take(MOST_FRAMES).map(|&frame| &report.frames[frame]) {
        put!(text, "{}", words::full_place(frame));
        frame.source.iter().for_each(|source| put!(text, "    {source}"));
    }
    if frames.len() > MOST_FRAMES {
        put!(text, "and {}", counted((frames.len() - MOST_FRAMES) as u64, "outer frame"));
    }
    put!(out);
    put!(out, "<details><summary>{title}, innermost frame first</summary>");
    block(out, &text, LONGEST_LINE);
    put!(out);
    put!(out, "</details>");
}

fn other_processes(out: &mut String, reports: &[&Report]) {
    if reports.is_empty() {
        return;
    }
    heading(out, "Other processes");
    put!(out, "| Host | Report | Cause |");
    put!(out, "|---|---|---|");
    for report in reports.iter().take(MOST_PROCESSES) {
        let (host, cause) = (cell(&report.process.host), verdict(report).as_deref().map(cell).unwrap_or_default());
        put!(out, "| {host} | {} | {cause} |", cell(headline(report).trim_start_matches("whyoom: ")));
    }
    and_more(out, reports.len().saturating_sub(MOST_PROCESSES), "more process");
}

fn heading(out: &mut String, title: &str) {
    put!(out);
    put!(out, "### {title}");
    put!(out);
}

fn and_more(out: &mut String, count: usize, noun: &str) {
    if count > 0 {
        put!(out);
        put!(out, "And {}.", counted(count as u64, noun));
    }
}

/// More backticks than the text has in a row.
fn fence(text: &str, fewest: usize) -> String {
    "`".repeat(text.split(|character| character != '`').map(|run| run.len() + 1).fold(fewest, usize::max))
}

fn block(out: &mut String, text: &str, longest_line: usize) {
    let lines: Vec<_> = text.trim_end().lines().map(|line| shorten(line, longest_line)).collect();
    let fence = fence(&lines.join("\n"), 3);
    put!(out);
    put!(out, "{fence}text");
    lines.iter().for_each(|line| put!(out, "{line}"));
    put!(out, "{fence}");
}

fn code(text: &str) -> String {
    let text = printable(text.trim());
    let (fence, pad) = (fence(&text, 1), if text.is_empty() || text.contains('`') { " " } else { "" });
    format!("{fence}{pad}{text}{pad}{fence}")
}

fn line(text: &str) -> String {
    code(&shorten(text, LONGEST_LINE))
}

/// A pipe ends a table's cell even inside code.
fn cell(text: &str) -> String {
    line(text).replace('|', "\\|")
}
