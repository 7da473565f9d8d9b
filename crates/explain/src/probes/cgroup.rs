//! The memory controller of cgroup v1 or v2. A limit may be on the process's own group, as under Docker, or on any group
//! above it, as under SLURM and Kubernetes.

use std::path::{Component, Path, PathBuf};

use whyoom_report::{Limit, LimitSource};

use super::procfs::{field, read};

#[derive(Debug, PartialEq)]
pub struct Cgroup {
    is_v1: bool,
    /// The process's own first, and then those above it as far as they are mounted, each with its name.
    groups: Vec<(PathBuf, String)>,
    /// The limit that cgroup v1 reports for the groups above the mount.
    inherited_limit: Option<u64>,
}

impl Cgroup {
    /// `root` is `/`, except in a test.
    pub fn find(root: &Path) -> Option<Cgroup> {
        let (own, mounts) = (read(root.join("proc/self/cgroup"))?, read(root.join("proc/self/mountinfo"))?);
        let (is_v1, groups) = groups(root, &own, &mounts)?;
        let stat = groups.last().filter(|_| is_v1).and_then(|(folder, _)| read(folder.join("memory.stat")));
        let inherited_limit = stat.and_then(|stat| field(&stat, "hierarchical_memory_limit"));
        Some(Cgroup { is_v1, groups, inherited_limit })
    }

    /// The groups' limits that are lower than the machine's RAM.
    pub fn limits(&self, ram: u64) -> Vec<Limit> {
        let limit = |(index, (folder, name)): (usize, &(PathBuf, String))| {
            let number = |file: &str| read(folder.join(file))?.trim().parse::<u64>().ok();
            let (bytes, used, reclaimable) = if self.is_v1 {
                let inherited = self.inherited_limit.filter(|_| index + 1 == self.groups.len());
                let bytes = [number("memory.limit_in_bytes"), inherited].into_iter().flatten().min();
                (bytes, "memory.usage_in_bytes", &["total_active_file", "total_inactive_file"][..])
            } else {
                (number("memory.max"), "memory.current", &["active_file", "inactive_file", "slab_reclaimable"][..])
            };
            let (bytes, stat) =
                (bytes.filter(|bytes| (1..ram).contains(bytes))?, read(folder.join("memory.stat")).unwrap_or_default());
            let used_bytes =
                reclaimable.iter().filter_map(|name| field(&stat, name)).fold(number(used)?, u64::saturating_sub);
            Some(Limit { source: LimitSource::Cgroup, bytes, used_bytes, cgroup: Some(name.clone()) })
        };
        self.groups.iter().enumerate().filter_map(limit).collect()
    }

    /// How many processes the kernel has killed for memory in the nearest group that counts them.
    pub fn oom_kills(&self) -> Option<u64> {
        let file = if self.is_v1 { "memory.oom_control" } else { "memory.events" };
        self.groups.iter().find_map(|(folder, _)| field(&read(folder.join(file))?, "oom_kill"))
    }
}

/// From the text of `/proc/self/cgroup` and of `mountinfo`. The flag is for v1.
pub fn groups(root: &Path, own: &str, mounts: &str) -> Option<(bool, Vec<(PathBuf, String)>)> {
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let entries = || own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let v1 = entries().find(|(controllers, _)| has_memory(controllers));
    let (is_v1, name) = (v1.is_some(), v1.or_else(|| entries().find(|(controllers, _)| controllers.is_empty()))?.1);
    let groups_under = |line: &str| {
        let (mount, about) = line.split_once(" - ")?;
        let (mount, about): (Vec<&str>, Vec<&str>) = (mount.split(' ').collect(), about.split(' ').collect());
        let is_right = if is_v1 { about[0] == "cgroup" && has_memory(about.get(2)?) } else { about[0] == "cgroup2" };
        let (top, place) = (unescape(mount.get(3).filter(|_| is_right)?), unescape(mount.get(4)?));
        // A container sees its own group as the top of the mount. A group outside its namespace has `..` in its name.
        let below = Path::new(name).strip_prefix(&top).ok()?;
        let group = |below: &Path| {
            let name = Path::new(&top).join(below).display().to_string();
            let name = if name.len() > 1 { name.trim_end_matches('/').into() } else { name };
            (root.join(place.trim_start_matches('/')).join(below), name)
        };
        let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
        is_inside.then(|| below.ancestors().map(group).collect::<Vec<_>>())
    };
    Some((is_v1, mounts.lines().filter_map(groups_under).max_by_key(Vec::len)?))
}

/// `mountinfo` writes these four characters in octal.
fn unescape(text: &str) -> String {
    text.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_group_is_never_looked_for_outside_its_mount(
            own in "((0:|4:memory):(/|\\.\\.|a|é){0,6}\n){1,2}",
            mounts in "(1 2 0:3 (/|a|\\.\\.|\\\\040){0,3} /m ?(rw)? - (cgroup2?)?( x)?( memory)?\n){1,2}",
        ) {
            for (folder, _) in groups(Path::new("/"), &own, &mounts).map(|(_, groups)| groups).unwrap_or_default() {
                assert!(folder.starts_with("/m") && !folder.components().any(|part| part == Component::ParentDir));
            }
        }
    }
}
