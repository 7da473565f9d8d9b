//! What `whyoom check` says of a job.

use whyoom_explain::text::{findings, shares};
use whyoom_report::put;
use whyoom_report::units::Bytes;
use whyoom_report::words::{self, process_name, shorten};
use whyoom_report::{Frame, Report, Share, Trigger};

use super::verdict::{Measure, Verdict};

const MOST_SITES: usize = 5;
const MOST_SHARES: usize = 8;
const MOST_LINES: usize = 8;

pub fn as_text(verdict: &Verdict, reports: &[Report]) -> String {
    let mut out = String::new();
    measures(&mut out, "peak", &verdict.peaks, |out, worst| at_the_peak(out, worst, reports));
    measures(&mut out, "growth", &verdict.growths, |out, worst| piles(out, worst, reports));
    verdict.gaps.iter().take(MOST_LINES).for_each(|gap| put!(out, "whyoom: not measured: {gap}."));
    if verdict.gaps.len() > MOST_LINES {
        put!(out, "whyoom: not measured: {} more.", verdict.gaps.len() - MOST_LINES);
    }
    out
}

/// The worst in full, and a line for others that are over.
fn measures(out: &mut String, what: &str, measures: &[Measure], explain: impl Fn(&mut String, &Measure)) {
    let over = measures.iter().filter(|measure| measure.is_over()).count();
    for (index, measure) in measures.iter().enumerate().take(over.clamp(1, MOST_LINES)) {
        let (bytes, limit) = (Bytes(measure.bytes), Bytes(measure.limit));
        let place = format!("on GPU {} in {}", measure.device.index, process_name(&measure.exit.process));
        match measure.bytes.checked_sub(measure.limit) {
            Some(excess @ 1..) => {
                put!(out, "whyoom: {what} of {bytes} is {} over the budget of {limit}, {place}", Bytes(excess))
            }
            _ => put!(out, "whyoom: {what} of {bytes} is within the budget of {limit}, {place}"),
        }
        if index == 0 && measure.is_over() {
            explain(out, measure);
        }
    }
    if over > MOST_LINES {
        put!(out, "whyoom: {what} is over the budget in {} more", over - MOST_LINES);
    }
}

fn at_the_peak(out: &mut String, measure: &Measure, reports: &[Report]) {
    crossing(out, measure, reports);
    let Some(peak) = measure.exit.peak_of(measure.device.index) else { return };
    put!(out, "  The peak came {}.", words::moment(peak));
    if !Share::if_telling(&peak.shares).is_empty() {
        put!(out, "  The memory was for:");
        shares::rows(out, &peak.shares, MOST_SHARES, 2);
    }
    put!(out, "  These held the most then:");
    for site in peak.sites.iter().take(MOST_SITES) {
        row(out, site.bytes, site.count, &words::site(site), site.location.as_ref());
    }
}

/// The allocation that first passed the budget, which may be long before the peak.
fn crossing(out: &mut String, measure: &Measure, reports: &[Report]) {
    let Some(report) = measure.latest(Trigger::Watermark, reports) else { return };
    let devices = report.devices.iter().filter(|device| device.index == measure.device.index);
    let chunks = devices.flat_map(|device| &device.pools).flat_map(|pool| &pool.chunks);
    let live = chunks.filter_map(|chunk| Some((chunk.bytes, chunk.origin?)));
    if let Some((bytes, origin)) = live.max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)) {
        let (stack, level) = (&report.stacks[origin.stack], Bytes(report.watermark_bytes.unwrap_or(0)));
        let at = words::place_and_op(stack.location.map(|frame| &report.frames[frame]), stack.op.as_deref());
        put!(out, "  It passed {level} with {} taken at {at}.", Bytes(bytes));
    }
}

fn piles(out: &mut String, measure: &Measure, reports: &[Report]) {
    let Some(run) = measure.run() else { return };
    put!(out, "  These grew:");
    for pile in run.piles.iter().take(MOST_SITES) {
        let at = words::place_and_op(pile.location.as_ref(), pile.op.as_deref());
        row(out, pile.bytes, pile.count, &at, pile.location.as_ref());
    }
    // The cause and the holder can be told only while the pile is there.
    let Some(report) = measure.latest(Trigger::Growth, reports) else { return };
    if let Some(finding) = report.findings.iter().find(|it| run.piles.iter().any(|pile| pile.location == it.location)) {
        findings::in_full(out, report, finding, "On the way", 4);
    }
}

fn row(out: &mut String, bytes: u64, count: u64, at: &str, location: Option<&Frame>) {
    put!(out, "{:>12} {:>6}  {at}", Bytes(bytes), words::brief(count));
    if let Some(source) = location.and_then(|at| at.source.as_ref()) {
        put!(out, "{:23}{}", "", shorten(source, 95));
    }
}
