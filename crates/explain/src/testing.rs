//! Reports for the tests of this crate and of those that use it.

use std::time::SystemTime;

use whyoom_report::{Process, Report};
use whyoom_track::ledger::{Ledger, Memory, PoolKind};
use whyoom_track::testing::origin;
use whyoom_track::time::Time;

use crate::assemble::{self, Observations};
use crate::causes::Draft;
use crate::occasion::{Failure, Occasion};
use crate::probes::device::{DeviceProbe, ProcessProbe};
use crate::probes::symbols::Symbols;

pub const MIB: u64 = 1 << 20;

pub fn failure(bytes: u64) -> Failure {
    Failure::new(Some(Memory::Device(0)), Some(bytes), PoolKind::PyTorch, origin(0))
}

pub fn report_on(ledger: &Ledger, occasion: &Occasion) -> Report {
    draft_on(ledger, occasion).report
}

pub fn draft_on(ledger: &Ledger, occasion: &Occasion) -> Draft {
    let command = || Some("python serve.py".into());
    let process = |pid, mib| ProcessProbe { pid, command: command(), bytes: Some(mib * MIB), sibling_rank: None };
    let probe = DeviceProbe {
        total: Some(1024 * MIB),
        free: Some(50 * MIB),
        processes: Some(vec![process(5121, 574), process(88, 400)]),
        ..DeviceProbe::default()
    };
    let seen = Observations {
        process: Process {
            host: "node7".into(),
            pid: 5121,
            rank: Some(3),
            job: None,
            command: vec!["train.py".into()],
        },
        start_folder: "/".into(),
        started: SystemTime::UNIX_EPOCH,
        now: Time(0),
        probes: [(0, probe)].into(),
        notes: vec![],
        allocator_settings: None,
    };
    assemble::build(occasion, ledger.snapshot(), seen, &mut Symbols::default())
}
