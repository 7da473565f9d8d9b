//! The level at which the job will be killed, or refused memory.

use std::path::Path;

use whyoom_report::{Limit, LimitSource};
use whyoom_track::config::Level;

use super::cgroup::Cgroup;
use super::procfs::{field, read};

/// The limit with the least room left, among RAM and the cgroups.
pub fn of_machine(root: &Path, cgroup: Option<&Cgroup>) -> Option<Limit> {
    let ram = read(root.join("proc/meminfo")).and_then(|text| {
        let bytes = field(&text, "MemTotal").filter(|&bytes| bytes > 0)?;
        let used_bytes = bytes.saturating_sub(field(&text, "MemAvailable")?);
        Some(Limit { source: LimitSource::Ram, bytes, used_bytes, cgroup: None })
    });
    // v1 writes "no limit" as the largest number of whole pages.
    let most = ram.as_ref().map_or(1 << 60, |ram| ram.bytes);
    cgroup.into_iter().flat_map(|cgroup| cgroup.limits(most)).chain(ram).min_by_key(Limit::room)
}

/// `WHYOOM_HOST_LIMIT` is held against the job's own processes. The real limits still count where they are tighter.
pub fn tightest(
    machine: Option<Limit>,
    setting: Option<Level>,
    job_bytes: u64,
    address_space: Option<Limit>,
) -> Option<Limit> {
    let bytes = setting.and_then(|level| level.of(machine.as_ref().map(|limit| limit.bytes)));
    let setting = bytes.map(|bytes| Limit { source: LimitSource::Setting, bytes, used_bytes: job_bytes, cgroup: None });
    [setting, machine, address_space].into_iter().flatten().min_by_key(Limit::room)
}

#[cfg(test)]
mod tests {
    use whyoom_report::units::MIB;

    use super::*;

    /// The limit and its use in MiB, its group, and the count of kills.
    fn in_fixture(name: &str) -> (u64, u64, Option<String>, Option<u64>) {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/cgroups").join(name);
        let cgroup = Cgroup::find(&root);
        let limit = of_machine(&root, cgroup.as_ref()).unwrap();
        (limit.bytes / MIB, limit.used_bytes / MIB, limit.cgroup, cgroup.and_then(|cgroup| cgroup.oom_kills()))
    }

    #[test]
    fn the_tightest_group_is_found_and_its_file_pages_are_left_out() {
        let group = |name: &str| Some(name.to_owned());
        assert_eq!(in_fixture("slurm-v1"), (8192, 3000, group("/slurm/uid_7/job_42"), Some(1)));
        assert_eq!(in_fixture("docker-v1"), (1024, 600, group("/docker/ab12"), Some(0)));
        assert_eq!(in_fixture("docker-v2"), (2048, 1000, group("/"), Some(2)));
        assert_eq!(in_fixture("kubernetes-v2"), (6144, 5900, group("/kubepods/pod 1"), Some(0)));
    }

    #[test]
    fn with_no_limit_on_a_group_it_is_the_ram() {
        assert_eq!(in_fixture("unlimited-v2"), (65536, 16384, None, Some(0)));
    }

    #[test]
    fn the_setting_and_the_address_space_count_where_they_are_tighter() {
        let limit = |source, bytes, used_bytes| Some(Limit { source, bytes, used_bytes, cgroup: None });
        let ram = || limit(LimitSource::Ram, 1000, 300);
        assert_eq!(tightest(ram(), Some(Level::Percent(20.0)), 50, None), limit(LimitSource::Setting, 200, 50));
        assert_eq!(tightest(ram(), Some(Level::Bytes(5000)), 50, None), ram());
        let space = || limit(LimitSource::AddressSpace, 2000, 1900);
        assert_eq!(tightest(ram(), None, 50, space()), space());
    }
}
