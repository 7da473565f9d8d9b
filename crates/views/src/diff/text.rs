//! What `whyoom diff` prints.

use whyoom_explain::text::findings;
use whyoom_report::put;
use whyoom_report::units::{Bytes, Seconds};
use whyoom_report::words::{self, NOT_OBSERVED, counted, process_name, shorten};
use whyoom_report::{MemoryKind, Role, Trigger};

use super::result::{Change, Comparison, Diff, Holding, Moment, ShareChange, Total};

const MOST_NAMED: usize = 8;

/// `most` rows in each table. Processes that have the same tables are shown once.
pub fn as_text(diff: &Diff, most: usize) -> String {
    let mut groups: Vec<(String, Vec<&Comparison>)> = Vec::new();
    for comparison in &diff.processes {
        let text = tables(comparison, most);
        match groups.iter_mut().find(|(other, _)| *other == text) {
            Some((_, group)) => group.push(comparison),
            None => groups.push((text, vec![comparison])),
        }
    }
    let mut out = String::new();
    for (text, group) in groups {
        if !out.is_empty() {
            put!(out);
        }
        moment(&mut out, "Before", &group[0].before);
        moment(&mut out, "After", &group[0].after);
        names(&mut out, "The same in", group[1..].iter().map(|it| process_name(it.after.process)));
        out += &text;
    }
    if !diff.only_before.is_empty() || !diff.only_after.is_empty() {
        put!(out);
    }
    names(&mut out, "Only before:", diff.only_before.iter().map(|process| process_name(process)));
    names(&mut out, "Only after:", diff.only_after.iter().map(|process| process_name(process)));
    out
}

fn names(out: &mut String, title: &str, names: impl ExactSizeIterator<Item = String>) {
    let more = names.len().checked_sub(MOST_NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    let names: Vec<String> = names.take(MOST_NAMED).chain(more).collect();
    if !names.is_empty() {
        put!(out, "{title} {}", names.join(", "));
    }
}

fn moment(out: &mut String, title: &str, moment: &Moment) {
    let (trigger, who) = (moment.trigger.name(), process_name(moment.process));
    put!(out, "{title:<7} {trigger} report of {who}, {} after its start", Seconds(moment.seconds));
}

fn tables(comparison: &Comparison, most: usize) -> String {
    let Comparison { before, after, .. } = comparison;
    let mut out = String::new();
    if !before.findings.is_empty() || !after.findings.is_empty() {
        put!(out);
        put!(out, "Cause before: {}", cause(before));
        put!(out, "Cause after:  {}", cause(after));
    }
    if before.trigger != after.trigger {
        put!(out);
        put!(
            out,
            "The two reports have different triggers, so what is live in them is from different points of the job."
        );
    }
    // Two reports that were made while the job ran say more than its peaks do.
    let are_peaks_first =
        [before, after].iter().any(|it| it.trigger == Trigger::Exit) && !comparison.at_peak.is_empty();
    if are_peaks_first {
        put!(out);
        put!(out, "The runs are compared at their peaks first, since a job has freed most of its memory by its exit.");
    }
    header(&mut out, "total");
    comparison.totals.iter().for_each(|it| total(&mut out, it));
    let has_one_place = comparison.totals.iter().all(|it| it.device == comparison.totals[0].device);
    let live = |out: &mut String| {
        shares(out, "live and still to come, by role", &comparison.shares_of_step, most, has_one_place);
        shares(out, "live, by role", &comparison.shares, most, has_one_place);
        table(out, "live, by site", &comparison.sites, most, has_one_place);
    };
    if !are_peaks_first {
        live(&mut out);
    }
    shares(&mut out, "at the peak, by role", &comparison.shares_at_peak, most, has_one_place);
    table(&mut out, "at the peak, by site", &comparison.at_peak, most, has_one_place);
    if are_peaks_first {
        live(&mut out);
    }
    table(&mut out, "growth over the run, by site", &comparison.growth, most, has_one_place);
    table(&mut out, "highest reading, by site", &comparison.highest, most, has_one_place);
    out
}

fn cause(moment: &Moment) -> String {
    let Some(finding) = moment.findings.first() else { return "none found".into() };
    let at = finding.location.as_ref().map(|at| format!(" at {}", words::place(Some(at)))).unwrap_or_default();
    findings::label(finding) + &at
}

fn row(out: &mut String, [change, before, after]: [&str; 3], what: &str) {
    put!(out, "{change:>12} {before:>12} {after:>12}  {what}");
}

fn header(out: &mut String, what: &str) {
    put!(out);
    row(out, ["change", "before", "after"], what);
}

fn signed(change: Option<i128>) -> String {
    let Some(change) = change else { return "?".into() };
    let sign = ["-", "", "+"][(change.signum() + 1) as usize];
    format!("{sign}{}", Bytes(change.unsigned_abs().try_into().unwrap_or(u64::MAX)))
}

fn total(out: &mut String, total: &Total) {
    let change =
        total.after_bytes.zip(total.before_bytes).map(|(after, before)| i128::from(after) - i128::from(before));
    let [before, after] = [total.before_bytes, total.after_bytes].map(words::observed);
    let what = format!("{} {}", words::memory(total.memory, total.device), total.figure.replace('_', " "));
    row(out, [&signed(change), &before, &after], &what);
}

/// A program that has no model gets no such table.
fn shares(out: &mut String, title: &str, shares: &[ShareChange], most: usize, has_one_place: bool) {
    if shares.iter().all(|share| matches!(share.role, Role::Other | Role::Workspace)) {
        return;
    }
    let sizes = |out: &mut String, before: u64, after: u64, what: &str| {
        let [old, new] = [before, after].map(|bytes| if bytes == 0 { "-".into() } else { Bytes(bytes).to_string() });
        row(out, [&signed(Some(i128::from(after) - i128::from(before))), &old, &new], what);
    };
    header(out, title);
    let (shown, rest) = shares.split_at(most.min(shares.len()));
    for share in shown {
        let is_divided =
            shares.iter().any(|it| (it.device, it.role) == (share.device, share.role) && it.part.is_some());
        let part = match share.part {
            Some(part) => format!(" in {}", shorten(part, 60)),
            None if is_divided => " elsewhere".into(),
            None => String::new(),
        };
        let place = if has_one_place { String::new() } else { format!(", GPU {}", share.device) };
        sizes(out, share.before_bytes, share.after_bytes, &format!("{}{part}{place}", share.role.words()));
        if let Some((old, new)) = share.before_tensor.zip(share.after_tensor).filter(|(old, new)| old != new) {
            put!(out, "{:42}{}, was {}", "", shorten(new, 36), shorten(old, 36));
        }
    }
    if !rest.is_empty() {
        let sum = |bytes: fn(&ShareChange) -> u64| rest.iter().map(bytes).fold(0, u64::saturating_add);
        sizes(out, sum(|it| it.before_bytes), sum(|it| it.after_bytes), "the rest");
    }
}

fn table(out: &mut String, title: &str, changes: &[Change], most: usize, has_one_place: bool) {
    if changes.is_empty() {
        return;
    }
    let changed: Vec<&Change> = changes.iter().filter(|change| change.change_bytes != Some(0)).collect();
    header(out, title);
    changed.iter().take(most).for_each(|change| site(out, change, has_one_place));
    if let Some(rest) = changed.get(most..).filter(|rest| !rest.is_empty()) {
        let change = signed(rest.iter().map(|change| change.change_bytes).sum());
        row(out, [&change, "", ""], &format!("at {}", counted(rest.len() as u64, "other site")));
    }
    if changed.len() < changes.len() {
        row(out, ["0B", "", ""], &format!("at {}", counted((changes.len() - changed.len()) as u64, "unchanged site")));
    }
}

fn site(out: &mut String, change: &Change, has_one_place: bool) {
    let Change { kind, before, after, change_bytes } = *change;
    let absent = if change_bytes.is_some() { "-" } else { NOT_OBSERVED };
    let [old, new] = [before, after].map(|it| it.map_or(absent.into(), |it: Holding| Bytes(it.bytes).to_string()));
    let (old_place, new_place) = (before.and_then(|it| it.location), after.and_then(|it| it.location));
    let mut what = words::place_and_op(new_place.or(old_place), kind.op);
    what.extend(kind.library.map(|library| format!(", through {library}")));
    if kind.memory != MemoryKind::Device || !has_one_place {
        what += &format!(", {}", words::memory(kind.memory, kind.device));
    }
    if let Some((old, new)) = old_place.zip(new_place).filter(|(a, b)| words::place(Some(a)) != words::place(Some(b))) {
        let has_only_moved = old.function == new.function && old.line.is_some() && old.line != new.line;
        let was = if has_only_moved { format!("line {}", old.line.unwrap_or(0)) } else { words::place(Some(old)) };
        what += &format!(", was {was}");
    }
    row(out, [&signed(change_bytes), &old, &new], &what);
    let sources = match [old_place, new_place].map(|place| place.and_then(|at| at.source.as_deref())) {
        [Some(old), Some(new)] if old != new => vec![("-", old), ("+", new)],
        [old, new] => new.or(old).map(|source| (" ", source)).into_iter().collect(),
    };
    sources.into_iter().for_each(|(mark, source)| put!(out, "{:40}{mark} {}", "", shorten(source, 78)));
}
