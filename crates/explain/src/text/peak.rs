//! What was in memory at a device's peak: by role, and by site.

use whyoom_report::units::Bytes;
use whyoom_report::words::{self, counted, shorten};
use whyoom_report::{Peak, Share, put};

use super::shares;

/// The table has this many lines besides its sites.
const TABLE_LINES: usize = 3;
const FEWEST_SITES: usize = 3;
const MOST_SHARES: usize = 8;

/// About ten lines: when the peak came, what the memory was for, and the largest sites.
pub fn peak(peak: &Peak) -> String {
    let mut out = String::new();
    overview(&mut out, peak);
    sites(&mut out, peak, FEWEST_SITES, false);
    out
}

/// As `peak`, with as many sites as these lines have room for, and their source. The roles give way first.
pub fn within(out: &mut String, peak: &Peak, lines: usize, most_sites: usize) {
    let left = lines.saturating_sub(1 + TABLE_LINES);
    match left
        .checked_sub(shares::folded(Share::if_telling(&peak.shares), MOST_SHARES).len())
        .filter(|&left| left >= 2 * FEWEST_SITES)
    {
        Some(left) => {
            overview(out, peak);
            sites(out, peak, most_sites.min(left / 2), true);
        }
        None => {
            moment(out, peak);
            sites(out, peak, most_sites.min(left), false);
        }
    }
}

/// When the peak came, and what the memory was for.
pub fn overview(out: &mut String, peak: &Peak) {
    moment(out, peak);
    shares::rows(out, Share::if_telling(&peak.shares), MOST_SHARES, 0);
}

fn moment(out: &mut String, peak: &Peak) {
    put!(out, "The peak of {} on GPU {} came {}", Bytes(peak.bytes), peak.device, words::moment(peak));
}

fn sites(out: &mut String, peak: &Peak, most: usize, has_source: bool) {
    put!(out);
    put!(out, "{:>10} {:>6}  site", "at peak", "count");
    let (shown, rest) = peak.sites.split_at(most.min(peak.sites.len()));
    for (index, site) in shown.iter().enumerate() {
        put!(out, "{:>10} {:>6}  {}", Bytes(site.bytes), words::brief(site.count), words::site(site));
        // The ops of one graph share a line.
        let is_new = has_source && shown[..index].iter().all(|earlier| earlier.location != site.location);
        if let Some(source) = site.location.as_ref().and_then(|at| at.source.as_ref()).filter(|_| is_new) {
            put!(out, "{:21}{}", "", shorten(source, 95));
        }
    }
    if !rest.is_empty() {
        let count = rest.iter().map(|site| site.count).fold(0, u64::saturating_add);
        let bytes = Bytes(rest.iter().map(|site| site.bytes).sum());
        let more = if rest.iter().any(|site| site.is_the_rest()) { "over " } else { "" };
        put!(out, "{bytes:>10} {:>6}  at {more}{}", words::brief(count), counted(rest.len() as u64, "other site"));
    }
}
