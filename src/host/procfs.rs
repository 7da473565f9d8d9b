//! The few files of `/proc` that tell of memory. Each is read into text by the caller, so that a test can give its own.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// A command's name need not be UTF-8.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
}

/// From a line such as `RssAnon:  12 kB` or `oom_kill 3`. Sizes come back in bytes.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| value(line, name))
}

fn value(line: &str, name: &str) -> Option<u64> {
    let mut words = line.strip_prefix(name)?.strip_prefix([':', ' '])?.split_whitespace();
    words.next()?.parse::<u64>().ok()?.checked_mul(if words.next() == Some("kB") { 1024 } else { 1 })
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Status {
    pub anonymous: u64,
    /// Pages of `/dev/shm` and of shared anonymous maps.
    pub shared: u64,
    pub address_space: u64,
}

impl Status {
    /// A kernel that does not split the resident pages gives them all, files too.
    pub fn parse(text: &str) -> Option<Status> {
        Some(Status {
            anonymous: field(text, "RssAnon").or_else(|| field(text, "VmRSS"))?,
            shared: field(text, "RssShmem").unwrap_or(0),
            address_space: field(text, "VmSize")?,
        })
    }

    /// The thread's file still has the figures once the main thread has ended.
    pub fn own() -> Option<Status> {
        ["/proc/self/status", "/proc/thread-self/status"].into_iter().find_map(|path| Status::parse(&read(path)?))
    }

    /// What the kernel cannot get back by dropping a file's pages.
    pub fn resident(&self) -> u64 {
        self.anonymous.saturating_add(self.shared)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stat {
    /// The main thread has ended.
    pub is_zombie: bool,
    pub parent: u32,
    /// It has not called `exec` since, and so may share pages with its parent.
    pub is_forked: bool,
    pub minor_faults: u64,
    pub threads: u64,
    /// In clock ticks since boot. With the id, it tells a process from any other.
    pub started: u64,
}

impl Stat {
    pub fn parse(text: &str) -> Option<Stat> {
        const PF_FORKNOEXEC: u64 = 0x40;
        // The name comes first, in brackets, and may have any character in it.
        let words: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let number = |field: usize| words.get(field - 3)?.parse::<u64>().ok();
        Some(Stat {
            is_zombie: matches!(*words.first()?, "Z" | "X"),
            parent: number(4)?.try_into().ok()?,
            is_forked: number(9)? & PF_FORKNOEXEC != 0,
            minor_faults: number(10)?,
            threads: number(20)?,
            started: number(22)?,
        })
    }

    pub fn own() -> Option<Stat> {
        Stat::parse(&read("/proc/self/stat")?)
    }
}

/// What takes a walk of the page tables to find out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sharing {
    /// Anonymous and shared pages, each divided by the number of processes that have it.
    pub proportional: u64,
    pub shared_dirty: u64,
}

impl Sharing {
    pub fn read(process: &Path) -> Option<Sharing> {
        let file = File::open(process.join("smaps_rollup")).or_else(|_| File::open(process.join("smaps"))).ok()?;
        Sharing::parse(BufReader::new(file).split(b'\n').map_while(Result::ok))
    }

    /// Linux before 5.3 does not split `Pss`. Clean private pages are then taken to be all that files have of it.
    pub fn parse(lines: impl Iterator<Item = Vec<u8>>) -> Option<Sharing> {
        const NAMES: [&str; 5] = ["Pss", "Pss_Anon", "Pss_Shmem", "Private_Clean", "Shared_Dirty"];
        let mut sums = [None::<u64>; NAMES.len()];
        for line in lines {
            let line = String::from_utf8_lossy(&line);
            for (sum, bytes) in sums.iter_mut().zip(NAMES).filter_map(|(sum, name)| Some((sum, value(&line, name)?))) {
                *sum = Some(sum.unwrap_or(0).saturating_add(bytes));
            }
        }
        let [all, anonymous, shared, clean, shared_dirty] = sums;
        let split = anonymous.map(|anonymous| anonymous.saturating_add(shared.unwrap_or(0)));
        let proportional = split.unwrap_or(all?.saturating_sub(clean.unwrap_or(0)));
        Some(Sharing { proportional, shared_dirty: shared_dirty.unwrap_or(0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_fields() {
        let text = "7 (a) Z 1 (b) S 3 7 7 0 -1 4194368 512 0 0 0 1 2 0 0 20 0 4 0 9001 1000 20";
        let stat = Stat { is_zombie: false, parent: 3, is_forked: true, minor_faults: 512, threads: 4, started: 9001 };
        assert_eq!(Stat::parse(text), Some(stat));
    }

    #[test]
    fn file_pages_are_left_out() {
        let text = "VmSize:\t 900 kB\nVmRSS:\t 70 kB\nRssAnon:\t 10 kB\nRssFile:\t 40 kB\nRssShmem:\t 20 kB\n";
        assert_eq!(Status::parse(text).map(|status| status.resident()), Some(30 << 10));
        let sharing =
            |text: &str| Sharing::parse(text.lines().map(Vec::from)).map(|sharing| sharing.proportional >> 10);
        assert_eq!(sharing("Pss: 50 kB\nPss_Anon: 7 kB\nPss_File: 40 kB\nPss_Shmem: 3 kB\n"), Some(10));
        assert_eq!(sharing("Pss: 40 kB\nPrivate_Clean: 40 kB\nPss: 10 kB\nPrivate_Clean: 0 kB\n"), Some(10));
    }

    proptest::proptest! {
        #[test]
        fn no_text_makes_a_parser_panic(text in "((RssAnon|VmSize|Pss|Pss_Anon)[: ]| ?[0-9]{1,21}| kB|\n|\\)|\\PC){0,60}") {
            _ = (Status::parse(&text).map(|status| status.resident()), Stat::parse(&text));
            Sharing::parse(text.lines().map(Vec::from));
        }
    }
}
