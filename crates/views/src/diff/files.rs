//! Finds each file of one run in another, whose checkout or environment may be in another folder.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyoom_report::{Frame, Report};

/// The later run's path for each of the earlier one's.
pub struct Renames<'a>(BTreeMap<&'a str, &'a str>);

/// A frame's source file, or else its binary.
pub fn path_of(frame: &Frame) -> Option<&str> {
    frame.file.as_deref().or(frame.module.as_deref())
}

impl<'a> Renames<'a> {
    pub fn between(before: &'a Report, after: &'a Report) -> Self {
        Renames::of_paths(paths(before), paths(after))
    }

    /// Paths of one name go together by how many folders they end in alike, and each is used once.
    pub fn of_paths(before: BTreeSet<&'a str>, after: BTreeSet<&'a str>) -> Self {
        let name = |path: &'a str| path.rsplit('/').next();
        let mut by_name: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        after.difference(&before).for_each(|&path| by_name.entry(name(path)).or_default().push(path));
        let mut candidates = Vec::new();
        for &old in before.difference(&after) {
            for &new in by_name.get(&name(old)).into_iter().flatten() {
                let alike = old.rsplit('/').zip(new.rsplit('/')).take_while(|(a, b)| a == b).count();
                candidates.push((Reverse(alike), old, new));
            }
        }
        candidates.sort_unstable();
        let (mut renames, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for (_, old, new) in candidates {
            if !renames.contains_key(old) && taken.insert(new) {
                renames.insert(old, new);
            }
        }
        Renames(renames)
    }

    pub fn later(&self, path: &'a str) -> &'a str {
        self.0.get(path).copied().unwrap_or(path)
    }
}

fn paths(report: &Report) -> BTreeSet<&str> {
    let bands = report.timelines.iter().flat_map(|timeline| &timeline.sites).filter_map(|band| band.location.as_ref());
    report.frames.iter().chain(bands).filter_map(path_of).collect()
}
