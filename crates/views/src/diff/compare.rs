//! Compares each pair of reports, total by total, role by role and site by site.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyoom_report::{MemoryKind, Report, Site, Trigger};

use super::files::Renames;
use super::pairs::{self, Side};
use super::result::{Change, Comparison, Diff, Holding, Kind, Moment, Table, Total};
use super::shares::{self, Counting, Held};
use super::sites;

pub fn diff<'a>(before: &'a [Report], after: &'a [Report]) -> Diff<'a> {
    let (pairs, [only_before, only_after]) = pairs::pair(before, after);
    Diff { processes: pairs.iter().map(|[before, after]| compare(before, after)).collect(), only_before, only_after }
}

fn compare<'a>(before: &Side<'a>, after: &Side<'a>) -> Comparison<'a> {
    let (a, b) = pairs::alike(before, after);
    // A job that has one GPU may be given another the next time.
    let device = |index| match (&a.devices[..], &b.devices[..]) {
        ([_], [only]) => only.index,
        _ => index,
    };
    let changes = |a: &'a Report, b: &'a Report, table: fn(&'a Report) -> Table<'a>| {
        let mut earlier = table(a);
        earlier.rows.iter_mut().for_each(|(kind, _)| kind.device = kind.device.map(device));
        changes(earlier, table(b), &Renames::between(a, b))
    };
    let by_role = |a: &'a Report, b: &'a Report, held: fn(&'a Report) -> Vec<Held<'a>>, counting| {
        let mut earlier = held(a);
        earlier.iter_mut().for_each(|held| held.device = device(held.device));
        shares::changes([earlier, held(b)], counting)
    };
    let moment = |side: &Side<'a>, report: &'a Report| Moment {
        process: &report.process,
        trigger: report.trigger,
        seconds: report.seconds,
        findings: side.findings(),
    };
    let exits = before.latest(Trigger::Exit).zip(after.latest(Trigger::Exit));
    let exits = exits.filter(|(a, b)| !a.loops.is_empty() && !b.loops.is_empty());
    let has_an_exit = before.latest(Trigger::Exit).or(after.latest(Trigger::Exit)).is_some();
    let peaks = before.latest_with_peaks().zip(after.latest_with_peaks()).filter(|_| has_an_exit);
    Comparison {
        before: moment(before, a),
        after: moment(after, b),
        totals: totals([(before, a), (after, b)], device),
        sites: changes(a, b, live),
        shares: by_role(a, b, held_now, Counting::Live),
        shares_of_step: by_role(a, b, held_now, Counting::WholeStep),
        at_peak: peaks.map(|(a, b)| changes(a, b, at_peak)).unwrap_or_default(),
        shares_at_peak: peaks.map(|(a, b)| by_role(a, b, held_at_peak, Counting::Live)).unwrap_or_default(),
        highest: if a.timelines.is_empty() || b.timelines.is_empty() { Vec::new() } else { changes(a, b, highest) },
        growth: exits.map(|(a, b)| changes(a, b, growth)).unwrap_or_default(),
    }
}

fn totals(sides: [(&Side, &Report); 2], device: impl Fn(u32) -> u32) -> Vec<Total> {
    const FIGURES: [&str; 4] = ["peak", "in_use", "reserved", "resident"];
    let [before, after] = sides.map(|(side, report)| {
        let mut figures = BTreeMap::new();
        for gpu in &report.devices {
            let reserved = gpu.pools.iter().try_fold(0, |sum, pool| pool.reserved_bytes?.checked_add(sum));
            for (figure, bytes) in [side.peak(gpu.index), Some(gpu.in_use_bytes()), reserved].into_iter().enumerate() {
                figures.extend(bytes.map(|bytes| ((MemoryKind::Device, Some(device(gpu.index)), figure), bytes)));
            }
        }
        figures.extend(report.host.as_ref().map(|host| ((MemoryKind::Host, None, 3), host.resident_bytes)));
        figures
    });
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let total = |key @ &(memory, device, figure): &(_, _, usize)| {
        let (before_bytes, after_bytes) = (before.get(key).copied(), after.get(key).copied());
        Total { memory, device, figure: FIGURES[figure], before_bytes, after_bytes }
    };
    keys.into_iter().map(total).collect()
}

fn held_now(report: &Report) -> Vec<Held<'_>> {
    report
        .devices
        .iter()
        .map(|gpu| Held { device: gpu.index, bytes: gpu.in_use_bytes(), shares: &gpu.shares })
        .collect()
}

fn held_at_peak(report: &Report) -> Vec<Held<'_>> {
    report.peaks.iter().map(|peak| Held { device: peak.device, bytes: peak.bytes, shares: &peak.shares }).collect()
}

fn row(site: &Site) -> (Kind<'_>, Holding<'_>) {
    let (op, library) = (site.op.as_deref(), site.library.as_deref());
    let holding = Holding { location: site.location.as_ref(), bytes: site.bytes, count: Some(site.count) };
    (Kind { memory: site.memory, device: site.device, op, library }, holding)
}

fn live(report: &Report) -> Table<'_> {
    Table { rows: report.sites.iter().map(row).collect(), is_complete: report.host.is_none() }
}

fn at_peak(report: &Report) -> Table<'_> {
    let sites = || report.peaks.iter().flat_map(|peak| &peak.sites);
    Table { rows: sites().map(row).collect(), is_complete: !sites().any(Site::is_the_rest) }
}

fn highest(report: &Report) -> Table<'_> {
    let bands = report.timelines.iter().flat_map(|timeline| timeline.sites.iter().map(move |band| (timeline, band)));
    let rows = bands.map(|(timeline, band)| {
        let bytes = band.bytes.iter().copied().max().unwrap_or(0);
        let kind = Kind { memory: timeline.memory, device: timeline.device, op: band.op.as_deref(), library: None };
        (kind, Holding { location: band.location.as_ref(), bytes, count: None })
    });
    Table { rows: rows.collect(), is_complete: false }
}

fn growth(report: &Report) -> Table<'_> {
    let piles = report.loops.iter().flat_map(|run| run.piles.iter().map(move |pile| (run, pile)));
    let rows = piles.map(|(run, pile)| {
        let kind = Kind { memory: MemoryKind::Device, device: Some(run.device), op: pile.op.as_deref(), library: None };
        (kind, Holding { location: pile.location.as_ref(), bytes: pile.bytes, count: Some(pile.count) })
    });
    Table { rows: rows.collect(), is_complete: true }
}

fn changes<'a>(before: Table<'a>, after: Table<'a>, renames: &Renames<'a>) -> Vec<Change<'a>> {
    let change = |(kind, a, b): (Kind<'a>, Option<Holding<'a>>, Option<Holding<'a>>)| {
        let bytes = |holding: Option<Holding>, table: &Table| {
            let nothing = (table.is_complete && kind.memory != MemoryKind::Host).then_some(0);
            holding.map(|holding| i128::from(holding.bytes)).or(nothing)
        };
        let change_bytes = bytes(b, &after).zip(bytes(a, &before)).map(|(after, before)| after - before);
        Change { kind, before: a, after: b, change_bytes }
    };
    let mut changes: Vec<Change> = sites::matched(&before.rows, &after.rows, renames).into_iter().map(change).collect();
    let size = |it: &Change| it.change_bytes.map(i128::abs).or(it.before.or(it.after).map(|it| it.bytes.into()));
    changes.sort_by_key(|change| Reverse(size(change)));
    changes
}
