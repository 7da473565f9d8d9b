//! An event's way to the ledger, and the answers to the ledger's alarms.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_explain::growth::warning;
use whyoom_explain::occasion::Occasion;
use whyoom_explain::recording::Observed;
use whyoom_track::config::Fault;
use whyoom_track::ledger::{Alarm, Brief, Device, Due, Event, Ledger, Memory, PoolKind, Thresholds};

use super::books::bit;
use super::state::Watch;
use super::warnings::WARNINGS;
use crate::base::faults::fail_if_told;
use crate::base::memory;
use crate::base::safe_io::SafeIo;
use crate::base::settings::SETTINGS;

fn thresholds(total: Option<u64>) -> Thresholds {
    let config = &SETTINGS.config;
    let [growth, watermark] = [config.growth, config.watermark].map(|level| level?.of(total));
    Thresholds { growth, is_growth_chosen: config.is_growth_chosen, watermark, total }
}

impl Watch {
    #[inline(never)]
    pub fn record(&self, event: Event) {
        self.change(self.books.ledger_for_an_event(), |ledger| ledger.apply(event));
    }

    /// For an event that may be the first on its device.
    pub fn record_on(&self, device: Device, event: Event) {
        self.open(device);
        self.record(event);
    }

    /// For an event that takes no memory. An alarm in the batch that it fills waits for the next chunk, since only there can
    /// the job be asked what holds its memory.
    #[inline(always)]
    pub fn log(&self, event: Brief) {
        if self.books.lane().append(event) {
            drop(self.books.ledger());
        }
    }

    #[inline(always)]
    pub(super) fn open(&self, device: Device) {
        if !self.books.is_open(device) {
            self.open_if_new(device);
        }
    }

    #[cold]
    fn open_if_new(&self, device: Device) {
        if !self.books.ledger().knows(device) {
            let thresholds = thresholds(self.total_memory(device));
            let uuid = self.driver().and_then(|driver| driver.uuid(device));
            self.books.ledger().open(device, thresholds, uuid);
        }
        self.books.open.fetch_or(bit(device), Relaxed);
    }

    pub fn limit(&self, pool: PoolKind, memory: Memory, limit: u64) {
        let event = Event::PoolLimited { pool, memory, limit };
        let Memory::Device(device) = memory else { return self.record(event) };
        self.record_on(device, event);
        let most = self.total_memory(device).map_or(limit, |total| total.min(limit));
        self.books.ledger().rescale(device, thresholds(Some(most)));
    }

    fn total_memory(&self, device: Device) -> Option<u64> {
        self.driver()?.total_memory(device)
    }

    #[inline(always)]
    pub(super) fn change(&self, mut ledger: MutexGuard<Ledger>, change: impl FnOnce(&mut Ledger)) {
        fail_if_told(Fault::Ledger);
        change(&mut ledger);
        self.books.log.note_slack(&ledger);
        if ledger.has_alarm() {
            self.answer_alarms(ledger);
        }
    }

    #[cold]
    fn answer_alarms(&self, mut ledger: MutexGuard<Ledger>) {
        let mut alarm = ledger.next_alarm();
        drop(ledger);
        while let Some((device, reason)) = alarm {
            match reason {
                Alarm::Piles(due) => self.look(device, due),
                Alarm::Watermark(level) => self.report(&Occasion::Watermark(device, level)),
            }
            alarm = self.books.ledger().next_alarm();
        }
    }

    /// An upper bound on what a snapshot and its trends take.
    pub fn bytes_for_a_snapshot(&self) -> usize {
        let ledger = self.books.ledger();
        (1 << 20) + 1024 * ledger.live_count() + 2048 * ledger.track_count()
    }

    /// Resolves no symbols and loads nothing unless there is growth to report, so a healthy job stays as it is.
    #[cold]
    fn look(&self, device: Device, due: Due) {
        let growth = memory::secure(self.bytes_for_a_snapshot(), 0).and_then(|_spare| {
            let _safe = SafeIo::begin();
            let snapshot = self.books.ledger().snapshot().devices.remove(&device).unwrap_or_default();
            warning::growth(&snapshot, due, |trend| {
                let is_one = warning::is_one_graph(&snapshot, trend);
                self.note(|| Observed::IsOneGraph(is_one));
                is_one
            })
        });
        match growth {
            Some(warning) => WARNINGS.own().give(self, device, warning),
            None => self.books.ledger().looked(device, None),
        }
    }
}
