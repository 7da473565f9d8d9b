//! The job's processes: the topmost ancestor that has the preload, and everything below it.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_report::Member;

use super::pace::Pace;
use super::procfs::{Sharing, Stat, Status, names, read};

const PAGE: u64 = 4096;
/// To walk the page tables takes milliseconds for each GiB. It is done often while workers are new or are copying, and
/// less and less often after that.
const RATIOS: (u32, u32) = (20, 640);
const MOST_ANCESTORS: usize = 64;

/// What is remembered of a member from the time when it was first seen.
#[derive(Clone, Copy, Default)]
struct Known {
    started: u64,
    /// The anonymous memory that it got from its parent, and how much the parent had then.
    inherited: Option<(u64, u64)>,
    /// As of the latest walk of its page tables: the part of its resident size that is others' share, and what it has copied.
    walked: Option<(u64, u64)>,
}

pub struct Listing {
    stats: FxHashMap<u32, Stat>,
    statuses: FxHashMap<u32, Status>,
}

pub struct ProcessTree {
    proc: PathBuf,
    own: u32,
    /// Nearest first, whether they have the preload or not.
    pub ancestors: Vec<u32>,
    members: FxHashMap<u32, Known>,
    /// The machine's other processes, which need not be read again.
    strangers: FxHashSet<u32>,
    pace: Pace,
    ratio: u32,
}

impl ProcessTree {
    pub fn new(root: &Path, own: u32) -> ProcessTree {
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
            line.filter_map(|pid| Some((pid, Known { started: stat(pid)?.started, ..Known::default() }))).collect();
        ProcessTree {
            proc,
            own,
            ancestors,
            members,
            strangers: FxHashSet::default(),
            pace: Pace::default(),
            ratio: RATIOS.0,
        }
    }

    pub fn list(&mut self) -> Listing {
        let (count, stats) = (self.members.len(), self.find_members());
        let status = |pid: &u32| Status::parse(&read(self.proc.join(format!("{pid}/status")))?);
        let statuses: FxHashMap<u32, Status> = stats.keys().filter_map(|pid| Some((*pid, status(pid)?))).collect();
        if count != self.members.len() || statuses.keys().any(|pid| self.members[pid].walked.is_none()) {
            self.ratio = RATIOS.0;
        }
        Listing { stats, statuses }
    }

    /// Largest first. A page that several have is divided among them, so the sum counts it once.
    /// The flag says whether the figures on sharing are new.
    pub fn survey(&mut self, Listing { stats, statuses }: Listing) -> (Vec<Member>, bool) {
        let parent_of = |pid: &u32| statuses.get(&stats[pid].parent).filter(|_| stats[pid].is_forked);
        for (pid, known) in &mut self.members {
            let sizes = parent_of(pid).zip(statuses.get(pid)).map(|(parent, own)| (parent.anonymous, own.anonymous));
            known.inherited = sizes.map(|(parent, own)| known.inherited.unwrap_or((parent.min(own), parent)));
        }
        let mut pace = std::mem::take(&mut self.pace);
        let is_new = pace.run(self.ratio, || self.walk(&stats, &statuses)).is_some();
        self.pace = pace;

        let member = |(pid, status): (&u32, &Status)| {
            let Known { inherited, walked, .. } = self.members[pid];
            let inherited_bytes = inherited.map_or(0, |(bytes, _)| bytes.min(status.anonymous));
            // Until it is walked, a new worker is taken to share all that it got.
            let (others_share, copied_bytes) = walked.unwrap_or((inherited_bytes, 0));
            Member {
                pid: *pid,
                parent: stats[pid].parent,
                name: stats[pid].name.clone(),
                is_forked: inherited.is_some(),
                bytes: status.resident().saturating_sub(others_share),
                resident_bytes: status.resident(),
                inherited_bytes,
                copied_bytes,
            }
        };
        let mut members: Vec<Member> = statuses.iter().map(member).collect();
        members.sort_by_key(|member| (std::cmp::Reverse(member.bytes), member.pid != self.own, member.pid));
        (members, is_new)
    }

    fn walk(&mut self, stats: &FxHashMap<u32, Stat>, statuses: &FxHashMap<u32, Status>) {
        let parents: FxHashSet<u32> = stats.values().filter(|stat| stat.is_forked).map(|stat| stat.parent).collect();
        let mut has_moved = false;
        for (pid, known) in &mut self.members {
            let Some((stat, status)) = stats.get(pid).zip(statuses.get(pid)) else { continue };
            let shares = stats.len() > 1 && (stat.is_forked || parents.contains(pid) || status.shared > 0);
            let sharing = shares.then(|| Sharing::read(&self.proc.join(pid.to_string()), status.shared)).flatten();
            let (inherited, parent_then) = known.inherited.unwrap_or_default();
            let parent_now = statuses.get(&stat.parent).map_or(0, |parent| parent.anonymous);
            let walked = sharing.map_or((0, 0), |sharing| {
                // To copy a page leaves the resident size as it is, and takes a fault. What the parent frees is no copy.
                let unshared = inherited.min(status.anonymous).saturating_sub(sharing.shared_dirty);
                let copied = unshared.saturating_sub(parent_then.saturating_sub(parent_now));
                (sharing.others_share, copied.min(stat.minor_faults.saturating_mul(PAGE)))
            });
            has_moved |= known.walked.replace(walked).is_none_or(|(_, copied)| walked.1 > copied + inherited / 500);
        }
        self.ratio = if has_moved { RATIOS.0 } else { (2 * self.ratio).min(RATIOS.1) };
    }

    /// A process that has lost its parent stays a member of the job.
    pub fn find_members(&mut self) -> FxHashMap<u32, Stat> {
        let listed: FxHashSet<u32> = names(&self.proc).iter().filter_map(|name| name.parse().ok()).collect();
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
            self.members.extend(new.into_iter().map(|(pid, started)| (pid, Known { started, ..Known::default() })));
        }
        self.strangers.extend(stats.extract_if(|pid, _| !self.members.contains_key(pid)).map(|(pid, _)| pid));
        stats
    }
}
