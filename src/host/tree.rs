//! The job's processes: the topmost ancestor that has the preload, and everything below it.

use std::fs;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::procfs::{Sharing, Stat, Status, read};
use crate::report::Member;

const PAGE: u64 = 4096;
const MOST_ANCESTORS: usize = 64;

/// What is remembered of a member from the time when it was first seen.
#[derive(Clone, Copy)]
struct Known {
    started: u64,
    /// The anonymous memory that it got from its parent, and how much the parent had then.
    inherited: Option<(u64, u64)>,
}

pub struct Tree {
    proc: PathBuf,
    own: u32,
    /// Nearest first, whether they have the preload or not.
    pub ancestors: Vec<u32>,
    members: FxHashMap<u32, Known>,
    /// The machine's other processes, which need not be read again.
    strangers: FxHashSet<u32>,
}

impl Tree {
    pub fn new(root: &Path, own: u32) -> Tree {
        let proc = root.join("proc");
        let stat = |pid: u32| Stat::parse(&read(proc.join(format!("{pid}/stat")))?);
        let parent = |&pid: &u32| Some(stat(pid)?.parent).filter(|&parent| parent != 0);
        let ancestors: Vec<u32> = std::iter::successors(parent(&own), parent).take(MOST_ANCESTORS).collect();
        let is_watched = |pid: &u32| {
            let environment = read(proc.join(format!("{pid}/environ"))).unwrap_or_default();
            environment.split('\0').any(|entry| entry.starts_with("LD_PRELOAD=") && entry.contains("libwhyoom"))
        };
        let line = ancestors.iter().copied().take_while(is_watched).chain([own]);
        let members =
            line.filter_map(|pid| Some((pid, Known { started: stat(pid)?.started, inherited: None }))).collect();
        Tree { proc, own, ancestors, members, strangers: FxHashSet::default() }
    }

    /// Largest first. A page that several have is divided among them, so the sum counts it once.
    pub fn survey(&mut self) -> Vec<Member> {
        let stats = self.find_members();
        let status = |pid: &u32| Status::parse(&read(self.proc.join(format!("{pid}/status")))?);
        let statuses: FxHashMap<u32, Status> = stats.keys().filter_map(|pid| Some((*pid, status(pid)?))).collect();
        let parents: FxHashSet<u32> = stats.values().filter(|stat| stat.is_forked).map(|stat| stat.parent).collect();
        let mut members = Vec::new();
        for (&pid, status) in &statuses {
            let (stat, Some(known)) = (stats[&pid], self.members.get_mut(&pid)) else { continue };
            let shares = stats.len() > 1 && (stat.is_forked || parents.contains(&pid) || status.shared > 0);
            let sharing = shares.then(|| Sharing::read(&self.proc.join(pid.to_string()))).flatten();
            let parent = statuses.get(&stat.parent).filter(|_| stat.is_forked).map(|parent| parent.anonymous);
            known.inherited = parent.map(|now| known.inherited.unwrap_or((now.min(status.anonymous), now)));
            let (inherited, parent_then) = known.inherited.unwrap_or_default();
            // To copy a page leaves the resident size as it is, and takes a fault. One that the parent frees is not copied.
            let copied = sharing.map_or(0, |sharing| {
                let unshared = inherited.min(status.anonymous).saturating_sub(sharing.shared_dirty);
                let freed = parent_then.saturating_sub(parent.unwrap_or(0));
                unshared.saturating_sub(freed).min(stat.minor_faults.saturating_mul(PAGE))
            });
            let command = read(self.proc.join(format!("{pid}/comm"))).unwrap_or_default();
            members.push(Member {
                pid,
                parent: stat.parent,
                name: command.trim_end().into(),
                is_forked: parent.is_some(),
                bytes: sharing.map_or(status.resident(), |sharing| sharing.proportional.min(status.resident())),
                resident_bytes: status.resident(),
                inherited_bytes: inherited.min(status.anonymous),
                copied_bytes: copied,
            });
        }
        members.sort_by_key(|member| (std::cmp::Reverse(member.bytes), member.pid != self.own, member.pid));
        members
    }

    /// One that has lost its parent stays a member.
    fn find_members(&mut self) -> FxHashMap<u32, Stat> {
        let entries = fs::read_dir(&self.proc).into_iter().flatten().flatten();
        let listed: FxHashSet<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        self.strangers.retain(|pid| listed.contains(pid));
        let stat = |&pid: &u32| Some((pid, Stat::parse(&read(self.proc.join(format!("{pid}/stat")))?)?));
        let mut stats: FxHashMap<u32, Stat> = listed.difference(&self.strangers).filter_map(stat).collect();
        self.members.retain(|pid, known| stats.get(pid).is_some_and(|stat| stat.started == known.started));
        loop {
            let is_new = |(pid, stat): &(&u32, &Stat)| {
                !self.members.contains_key(pid) && self.members.contains_key(&stat.parent)
            };
            let new: Vec<_> = stats.iter().filter(is_new).map(|(&pid, stat)| (pid, stat.started)).collect();
            if new.is_empty() {
                break;
            }
            self.members.extend(new.into_iter().map(|(pid, started)| (pid, Known { started, inherited: None })));
        }
        self.strangers.extend(stats.extract_if(|pid, _| !self.members.contains_key(pid)).map(|(pid, _)| pid));
        stats
    }
}
