//! Finds each site of one run in another. A fix moves lines and changes some, so a line's text counts for more than its
//! number. The surest rules come first, and each works on what the others have left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::files::{Renames, path_of};
use super::result::{Holding, Kind};

/// Comparing every line of a function with every other is not worth more than this.
const MOST_COMPARISONS: usize = 100_000;

pub type Match<'a> = (Kind<'a>, Option<Holding<'a>>, Option<Holding<'a>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SiteName<'a> {
    kind: Kind<'a>,
    file: Option<&'a str>,
    /// The line, or the offset in a binary.
    position: Option<u64>,
    function: Option<&'a str>,
    source: Option<&'a str>,
}

struct Matcher<'a> {
    /// What has no match yet, in each run.
    left: [BTreeMap<SiteName<'a>, Holding<'a>>; 2],
    matches: Vec<Match<'a>>,
}

pub fn matched<'a>(
    before: &[(Kind<'a>, Holding<'a>)],
    after: &[(Kind<'a>, Holding<'a>)],
    renames: &Renames<'a>,
) -> Vec<Match<'a>> {
    let left = [by_place(before, |path| renames.later(path)), by_place(after, |path| path)];
    let mut matcher = Matcher { left, matches: Vec::new() };
    // The same text, wherever it has moved. Native code without debug information has only its function.
    let same_text = |it: &SiteName<'a>| Some((it.file, it.function, it.source));
    matcher.by(|it| same_text(it).filter(|_| it.source.is_some()), in_order_if_as_many);
    matcher.by(|it| Some(*it), in_order_if_as_many);
    matcher.by(|it| same_text(it).filter(|_| it.source.is_some()), in_order);
    matcher.by(|it| same_text(it).filter(|_| it.function.is_some()), in_order_if_as_many);
    // The function has another name, or the file has.
    matcher.by(|it| Some((it.file, it.source?)), in_order_if_as_many);
    matcher.by(|it| Some((it.function, it.source?)), in_order_if_as_many);
    matcher.by(|it| Some((it.file, it.function)), edited);
    let Matcher { left: [before, after], mut matches } = matcher;
    matches.extend(before.into_iter().map(|(place, holding)| (place.kind, Some(holding), None)));
    matches.extend(after.into_iter().map(|(place, holding)| (place.kind, None, Some(holding))));
    matches
}

/// One line is two sites where it uses two pools.
fn by_place<'a>(
    rows: &[(Kind<'a>, Holding<'a>)],
    rename: impl Fn(&'a str) -> &'a str,
) -> BTreeMap<SiteName<'a>, Holding<'a>> {
    let mut places = BTreeMap::new();
    for &(kind, holding) in rows {
        let at = holding.location;
        let place = SiteName {
            kind,
            file: at.and_then(path_of).map(&rename),
            position: at.and_then(|at| at.line.map(u64::from).or(at.offset)),
            function: at.and_then(|at| at.function.as_deref()),
            source: at.and_then(|at| at.source.as_deref()),
        };
        let add = |sum: &mut Holding| {
            sum.bytes = sum.bytes.saturating_add(holding.bytes);
            sum.count = sum.count.zip(holding.count).map(|(a, b)| a.saturating_add(b));
        };
        places.entry(place).and_modify(add).or_insert(holding);
    }
    places
}

/// Picks pairs of indexes from two lists, each in the order of its lines.
type Rule = fn(&[SiteName], &[SiteName]) -> Vec<(usize, usize)>;

impl<'a> Matcher<'a> {
    /// Applies the rule to each group of places that have one kind and one key.
    fn by<Key: Ord>(&mut self, key: impl Fn(&SiteName<'a>) -> Option<Key>, rule: Rule) {
        let mut groups: BTreeMap<(Kind, Key), [Vec<SiteName>; 2]> = BTreeMap::new();
        for (side, places) in self.left.iter().enumerate() {
            for (place, key) in places.keys().filter_map(|place| Some((place, key(place)?))) {
                groups.entry((place.kind, key)).or_default()[side].push(*place);
            }
        }
        for ((kind, _), [before, after]) in groups {
            for (a, b) in rule(&before, &after) {
                self.matches.push((kind, self.left[0].remove(&before[a]), self.left[1].remove(&after[b])));
            }
        }
    }
}

fn in_order(before: &[SiteName], after: &[SiteName]) -> Vec<(usize, usize)> {
    (0..before.len()).zip(0..after.len()).collect()
}

fn in_order_if_as_many(before: &[SiteName], after: &[SiteName]) -> Vec<(usize, usize)> {
    if before.len() == after.len() { in_order(before, after) } else { Vec::new() }
}

/// Lines that have over half their words in common, the most alike first. Where a text is not known, the number decides.
fn edited(before: &[SiteName], after: &[SiteName]) -> Vec<(usize, usize)> {
    if before.len().saturating_mul(after.len()) > MOST_COMPARISONS {
        return Vec::new();
    }
    let (old, new): (Vec<_>, Vec<_>) = (before.iter().map(words).collect(), after.iter().map(words).collect());
    let mut candidates = Vec::new();
    for (a, b) in (0..before.len()).flat_map(|a| (0..after.len()).map(move |b| (a, b))) {
        let percent = match (&old[a], &new[b]) {
            (Some(old), Some(new)) => 200 * old.intersection(new).count() / (old.len() + new.len()).max(1),
            _ => 100 * usize::from(before[a].position == after[b].position),
        };
        candidates.extend((percent > 50).then_some((Reverse(percent), a, b)));
    }
    candidates.sort_unstable();
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for (_, a, b) in candidates {
        if pairs.iter().all(|pair| pair.0 != a && pair.1 != b) {
            pairs.push((a, b));
        }
    }
    pairs
}

fn words<'a>(place: &SiteName<'a>) -> Option<BTreeSet<&'a str>> {
    Some(place.source?.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use whyoom_report::{Frame, MemoryKind};

    use super::*;

    type Line = (&'static str, u32, &'static str, &'static str);

    /// The lines that go together, with 0 for none.
    fn lines(before: &[Line], after: &[Line]) -> Vec<(u32, u32)> {
        let frame = |&(file, line, function, source): &Line| Frame {
            file: Some(file.into()),
            line: Some(line),
            function: Some(function.into()),
            source: (!source.is_empty()).then(|| source.into()),
            ..Frame::default()
        };
        let frames = [before, after].map(|lines| lines.iter().map(frame).collect::<Vec<_>>());
        let kind = Kind { memory: MemoryKind::Device, device: Some(0), op: None, library: None };
        let row = |frame| (kind, Holding { location: Some(frame), bytes: 1, count: None });
        let [old, new] = frames.each_ref().map(|frames| frames.iter().map(row).collect::<Vec<_>>());
        let [old_paths, new_paths] = [before, after].map(|lines| lines.iter().map(|line| line.0).collect());
        let line = |holding: Option<Holding>| holding.and_then(|it| it.location?.line).unwrap_or(0);
        let matches = matched(&old, &new, &Renames::of_paths(old_paths, new_paths));
        let mut lines: Vec<_> = matches.into_iter().map(|(_, a, b)| (line(a), line(b))).collect();
        lines.sort_unstable();
        lines
    }

    #[test]
    fn equal_lines_keep_their_order_when_one_takes_the_others_number() {
        let at = |line| ("/a/t.py", line, "f", "x = relu(x)");
        assert_eq!(lines(&[at(10), at(11)], &[at(11), at(12)]), [(10, 11), (11, 12)]);
        assert_eq!(lines(&[at(10), at(11)], &[at(11)]), [(10, 0), (11, 11)]);
    }

    #[test]
    fn files_of_one_name_are_told_apart_by_their_folders() {
        let before = [("/old/data/util.py", 1, "f", "x = g()"), ("/old/model/util.py", 2, "f", "x = g()")];
        let after = [("/new/a/model/util.py", 20, "f", "x = g()"), ("/new/b/data/util.py", 10, "f", "x = g()")];
        assert_eq!(lines(&before, &after), [(1, 10), (2, 20)]);
    }

    #[test]
    fn an_edited_line_is_the_same_site_and_another_that_has_its_number_is_not() {
        let before = [("t.py", 5, "f", "kept.append(scores.softmax(-1))")];
        let after = [("t.py", 5, "f", "mask = ones(n)"), ("t.py", 6, "f", "kept.append(scores.softmax(-1).half())")];
        assert_eq!(lines(&before, &after), [(0, 5), (5, 6)]);
    }

    #[test]
    fn a_line_is_followed_into_a_renamed_function_or_file() {
        let before = [("t.py", 1, "f", "a = g()"), ("t.py", 2, "h", "b = k()")];
        let after = [("t.py", 7, "renamed", "a = g()"), ("moved.py", 8, "h", "b = k()")];
        assert_eq!(lines(&before, &after), [(1, 7), (2, 8)]);
    }

    #[test]
    fn a_line_with_no_text_goes_by_its_function_or_its_number() {
        assert_eq!(lines(&[("t.c", 3, "f", "")], &[("t.c", 9, "f", "")]), [(3, 9)]);
        assert_eq!(lines(&[("t.c", 3, "f", "")], &[("t.c", 2, "f", "a"), ("t.c", 3, "f", "b")]), [(0, 2), (3, 3)]);
    }
}
