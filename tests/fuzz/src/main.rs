//! Gives each input to one of the project's own parsers, which its first byte picks. None may panic or hang.

#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use whyoom_explain::probes::{cgroup, procfs};
use whyoom_explain::secrets;
use whyoom_track::config::Config;
use whyoom_track::line_table::{self, Format};
use whyoom_track::unwind::{self, Registers, Segment};

const TABLES: usize = 0x2000;
const CODE: usize = 0x1000;
const STACK: usize = 0x7000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&parser, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match parser % 6 {
        0 => settings(bytes),
        1 => {
            _ = (procfs::Stat::parse(&text), procfs::Status::parse(&text).map(|status| status.resident()));
            procfs::Sharing::parse(text.lines().map(Vec::from), 1 << 20);
        }
        2 => _ = text.split_once('\0').map(|(own, mounts)| cgroup::groups(Path::new("/"), own, mounts)),
        3 => line_tables(bytes),
        4 => unwind_rules(bytes),
        _ => _ = (secrets::command(&Vec::from_iter(text.split('\0'))), secrets::source(&text)),
    }
});

fn settings(bytes: &[u8]) {
    let names = ["DIR", "GROWTH", "SIGNAL", "STDERR", "MAX_REPORTS", "HOST", "FAULT"];
    let (config, complaints) =
        Config::from_variables(names.map(|name| (format!("WHYOOM_{name}").into(), OsStr::from_bytes(bytes).into())));
    assert!(complaints.iter().all(|complaint| !complaint.line.contains('\n')));
    assert_ne!(config.growth.and_then(|level| level.of(Some(1 << 30))), Some(0));
}

fn line_tables(bytes: &[u8]) {
    let Some((&[a, b, c, d, offset], table)) = bytes.split_first_chunk() else { return };
    for format in [Format::Lnotab, Format::Ranges, Format::Locations] {
        line_table::line_at(format, table, i32::from_le_bytes([a, b, c, d]), offset.into());
    }
}

/// The same bytes serve as the tables and as the stack.
fn unwind_rules(bytes: &[u8]) {
    let rule =
        |call: usize| Some(unwind::rule_at(CODE + call % 64, TABLES, |_| Some(Segment { start: TABLES, bytes })));
    let read = |address: usize| Some(STACK + 8 * usize::from(*bytes.get(address.checked_sub(STACK)? / 8)?));
    unwind::walk(Registers { return_address: CODE + 5, rsp: STACK, rbp: STACK + 32 }, read, rule);
}
