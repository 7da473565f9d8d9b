//! Which reports a page has room for.

use std::collections::BTreeSet;

use whyoom_explain::text::findings::verdict;
use whyoom_report::Report;

use crate::job::Fate;

/// How many reports a page has in full, and about how many chunks. The first is there whatever its size.
const MOST_IN_FULL: usize = 32;
const MOST_WEIGHT: usize = 500_000;

/// Each process's report, and whether it is in full. Then as many other reports as fit in full, newest first.
pub fn choose<'a>(processes: &[&'a Report], all: &'a [Report]) -> Vec<(&'a Report, bool)> {
    let (mut count, mut total) = (0, 0);
    let mut fits = |report: &Report| {
        let fits = count == 0 || count < MOST_IN_FULL && total + weight(report) <= MOST_WEIGHT;
        if fits {
            (count, total) = (count + 1, total + weight(report));
        }
        fits
    };
    // One process of each kind goes first, so that the odd one among a thousand is not crowded out. Then the gravest.
    let (mut kinds, mut order) = (BTreeSet::new(), Vec::new());
    for (index, &report) in processes.iter().enumerate() {
        let is_repeat = !kinds.insert((report.trigger.name(), verdict(report)));
        order.push((is_repeat, Fate::of(report), index));
    }
    order.sort();
    let mut chosen: Vec<_> = processes.iter().map(|&report| (report, false)).collect();
    for (.., index) in order {
        chosen[index].1 = fits(processes[index]);
    }
    let taken: BTreeSet<*const Report> = processes.iter().map(|&report| std::ptr::from_ref(report)).collect();
    let others = all.iter().rev().filter(|&report| !taken.contains(&std::ptr::from_ref(report)));
    chosen.extend(others.filter(|report| fits(report)).map(|report| (report, true)));
    chosen
}

/// The room that a report takes in the page, in chunks.
fn weight(report: &Report) -> usize {
    let pools = report.devices.iter().flat_map(|device| &device.pools).chain(&report.off_device_pools);
    let chunks = pools.map(|pool| pool.chunks.len()).sum::<usize>() + report.pinned.len() + report.managed.len();
    let readings = report
        .timelines
        .iter()
        .map(|timeline| timeline.seconds.len() * (timeline.sites.len() + timeline.roles.len() + 3));
    let sites = report.sites.len() + report.past_peaks().iter().map(|peak| peak.sites.len()).sum::<usize>();
    chunks + readings.sum::<usize>() + 20 * (report.stacks.len() + report.frames.len() + sites)
}
