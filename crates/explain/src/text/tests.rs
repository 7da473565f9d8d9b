use whyoom_report::{Report, Role, Share, Site, Trigger};
use whyoom_track::ledger::{Chunk, Event, Key, Memory, Origin, PoolKind, Region};
use whyoom_track::testing::{ledger_after, origin, python, region, take_chunk, take_region};

use super::bfc;
use super::log::{Log, log};
use super::peak::peak;
use super::summary::summary;
use crate::occasion::{Failure, Occasion};
use crate::testing::{MIB, failure, report_on};

fn a_crowded_device() -> Report {
    let pool = PoolKind::PyTorch;
    let pitched = Region { requested: 6 * MIB, ..region(Memory::Device(0), 8 * MIB, PoolKind::Unpooled, 0) };
    let ledger = ledger_after([
        take_region(0, 512 * MIB, pool, 0),
        take_chunk(pool, 0, 1280),
        take_chunk(pool, 32 * MIB, 128 * MIB),
        take_chunk(pool, 160 * MIB, 128 * MIB),
        Event::RegionTaken { key: Key::Array(1), region: pitched },
    ]);
    report_on(&ledger, &Occasion::Oom(failure(230 * MIB)))
}

#[test]
fn the_log_looks_as_reviewed() {
    insta::assert_snapshot!(log(&a_crowded_device()).replace(env!("CARGO_PKG_VERSION"), "VERSION"));
}

#[test]
fn the_bar_paints_every_cell_that_a_chunk_touches() {
    let pools = &a_crowded_device().devices[0].pools;
    // 32 of 512 MiB is cell 6.25, and 288 is cell 56.25.
    assert_eq!(bfc::occupancy(&pools[0]), ["*", &"_".repeat(5), &"*".repeat(51), &"_".repeat(43)].concat());
    assert_eq!(bfc::occupancy(&pools[1]), ["*".repeat(75), "x".repeat(25)].concat());
}

#[test]
fn the_ledger_adds_up_to_the_total() {
    let ledger = &a_crowded_device().devices[0].ledger;
    assert_eq!((ledger.live_chunk_bytes, ledger.cached_bytes), (256 * MIB + 1280, 256 * MIB - 1280));
    assert_eq!(ledger.unattributed_bytes, Some(((574 - 512 - 8) * MIB) as i64));
}

#[test]
fn a_saved_report_draws_the_same() {
    let report = a_crowded_device();
    assert_eq!(log(&serde_json::from_str(&serde_json::to_string(&report).unwrap()).unwrap()), log(&report));
}

#[test]
fn an_amended_log_equals_a_new_one() {
    let mut report = a_crowded_device();
    let mut amended = Log::new(&report);
    let findings = std::mem::take(&mut report.findings);
    for findings in [vec![], findings] {
        let before = amended.text.clone();
        report.findings = findings;
        amended.amend(&report);
        assert_ne!(amended.text, before);
        assert_eq!(amended.text, log(&report));
    }
}

#[test]
fn the_fullest_summary_fits_a_screen_and_has_no_escape_codes() {
    let chunks = (0..50).map(|n| {
        let origin = Origin { stack: python(&[("/job/\x1b[2Ja\nb.py", "main", n)]), ..origin(0) };
        Event::ChunkTaken {
            pool: PoolKind::PyTorch,
            device: n % 4,
            address: n.into(),
            chunk: Chunk::new(1, origin, None),
            spot: 0,
        }
    });
    let failure = Failure { message: Some("no\nroom".into()), ..failure(1) };
    let mut report = report_on(&ledger_after(chunks), &Occasion::Oom(failure));
    report.notes = vec!["note".into(); 9];
    let (evidence, fix) = ("word ".repeat(300), "word ".repeat(300));
    let (location, holder) = (report.sites[0].location.clone(), Some("x".into()));
    report.findings = vec![whyoom_report::Finding { evidence, fix, location, holder, ..Default::default() }; 9];
    let others = report.devices[0].ledger.other_processes.as_mut().unwrap();
    *others = vec![others[0].clone(); 9];
    let locations = report.sites.iter_mut().map(|site| &mut site.location);
    let locations = locations.chain(report.findings.iter_mut().map(|finding| &mut finding.location));
    for frame in locations.chain(report.request.as_mut().map(|request| &mut request.location)).flatten() {
        frame.source = Some("x = y".into());
    }
    assert!((30..=38).contains(&summary(&report).lines().count()));
    assert!(!log(&report).contains('\x1b'));

    (report.trigger, report.request) = (Trigger::Exit, None);
    report.peaks[0].shares = vec![Share { role: Role::Activations, bytes: 1, ..Share::default() }; 5];
    report.peaks[0].sites = report.sites.iter().map(|site| Site { bytes: 2, ..site.clone() }).collect();
    for findings in [9, 1, 0] {
        report.findings.truncate(findings);
        let screen = summary(&report);
        assert!((30..=38).contains(&screen.lines().count()) && screen.contains("at peak"), "{screen}");
    }
    assert!(!log(&report).contains('\x1b'));
    assert_eq!(peak(&report.peaks[0]).lines().count(), 12);
}
