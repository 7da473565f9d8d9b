//! The diagnosis of the whole corpus, from recordings: each faulty program, each mended leak and each healthy job.
//!
//! `scripts/record-corpus` makes the recordings anew.

mod replay;

use std::fs;
use std::path::Path;

use libtest_mimic::{Arguments, Trial};
use serde::Deserialize;
use whyoom_explain::recording::Recording;
use whyoom_report::{Cause, Report};

use replay::Outcome;

/// What whyoom must say of a faulty program.
#[derive(Deserialize)]
struct Expected {
    cause: Cause,
    /// Words of the fix.
    advice: String,
    warns: bool,
    /// The lines that the finding may point at.
    lines: Vec<u32>,
}

fn main() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus/recordings");
    let trial = |entry: std::io::Result<fs::DirEntry>| {
        let path = entry.unwrap().path();
        Trial::test(path.file_stem().unwrap().to_string_lossy().into_owned(), move || {
            check(&path);
            Ok(())
        })
    };
    let trials: Vec<Trial> = fs::read_dir(folder).unwrap().map(trial).collect();
    assert!(!trials.is_empty());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn check(path: &Path) {
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut &fs::read(path).unwrap()[..], &mut bytes).unwrap();
    let bytes: &'static [u8] = bytes.leak();
    let (header, events) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1);

    let outcome = replay::run(Recording::decode(events).unwrap());
    match serde_json::from_slice(header).unwrap() {
        Some(expected) => is_named(&outcome, &expected),
        None => is_silent(&outcome, path.to_string_lossy().contains(".fixed.")),
    }
}

fn is_named(outcome: &Outcome, expected: &Expected) {
    assert_eq!(outcome.warning.is_some(), expected.warns, "whether there is an early warning");
    if let Some(growth) = outcome.warning.as_ref().and_then(|report| report.growth) {
        assert!(
            growth_over_the_run(outcome) >= growth.to_bytes - growth.from_bytes,
            "the budget counts what was warned of"
        );
    }
    let reports: Vec<&Report> =
        [outcome.oom.as_ref().expect("the job ran out of memory")].into_iter().chain(&outcome.warning).collect();
    for report in reports {
        let finding = &report.findings[0];
        assert_eq!(finding.cause, expected.cause, "{finding:#?}");
        assert!(finding.fix.contains(&expected.advice), "{finding:#?}");
        // A native program's lines are in its debug information, which is not recorded.
        if report.stacks.iter().any(|stack| !stack.python.is_empty()) {
            let line = finding.location.as_ref().and_then(|frame| frame.line);
            assert!(line.is_some_and(|line| expected.lines.contains(&line)), "{finding:#?}");
        }
    }
}

/// What `whyoom check` would hold against a budget.
fn growth_over_the_run(outcome: &Outcome) -> u64 {
    outcome.exit.loops.iter().flat_map(|run| &run.piles).map(|pile| pile.bytes).sum()
}

fn is_silent(outcome: &Outcome, is_a_mended_leak: bool) {
    if is_a_mended_leak {
        assert!(growth_over_the_run(outcome) < 10 << 20, "a hundredth of the device has grown");
    }
    assert!(outcome.exit.devices.iter().any(|device| device.peak_in_use_bytes > 0), "the job used no memory");
    assert_eq!(outcome.warning.as_ref().map(|report| &report.findings), None);
}
