//! What reports on devices and on the host share: the publisher, the symbols and NVML.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use whyoom_explain::probes::device::DeviceProbe;
use whyoom_explain::probes::nvml::Nvml;
use whyoom_explain::probes::symbols::Symbols;
use whyoom_explain::publish::Publisher;
use whyoom_track::ledger::{Device, Snapshot};
use whyoom_track::time::Time;

use crate::base::locks::try_lock_for;
use crate::base::per_process::PerProcess;
use crate::base::safe_io::SafeIo;
use crate::base::say::say;
use crate::base::settings::SETTINGS;

/// The thread that is reporting may need a lock that this one holds, such as the loader's.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub static REPORTER: PerProcess<Mutex<Reporter>> = PerProcess::new();

pub struct Reporter {
    pub(super) publisher: Publisher,
    pub(super) symbols: Symbols,
    pub(super) nvml: Nvml,
    /// The ledger at the latest OOM, if there was no time for its report.
    pub(super) put_off: Option<Moment>,
}

/// The ledger, and what the driver said at the same time.
pub struct Moment {
    pub(super) snapshot: Snapshot,
    pub(super) probes: BTreeMap<Device, DeviceProbe>,
    pub(super) time: Time,
}

/// For work that takes next to no memory or stack, or whose caller has seen to both.
pub fn with_publisher<T>(work: impl FnOnce(&mut Publisher) -> T) -> Option<T> {
    with_reporter(|reporter| work(&mut reporter.publisher))
}

#[cold]
pub fn with_reporter<T>(work: impl FnOnce(&mut Reporter) -> T) -> Option<T> {
    let _safe = SafeIo::begin();
    let reporter = REPORTER.get().unwrap_or_else(|| {
        let publisher = Publisher::new(&SETTINGS.config, &SETTINGS.start_folder, SETTINGS.private.clone());
        REPORTER
            .start(Mutex::new(Reporter {
                publisher,
                symbols: Symbols::default(),
                nvml: Nvml::default(),
                put_off: None,
            }))
            .0
    });
    let held = try_lock_for(reporter, LONGEST_WAIT);
    if held.is_none() && !reporter.is_poisoned() {
        say("whyoom: a report is skipped, since another thread's has not finished\n");
    }
    Some(work(&mut *held?))
}
