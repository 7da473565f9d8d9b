//! The way to the ledger, and the answers to its alarms.
//!
//! A thread that finds the lock taken does not wait. For a moment it puts its events in the backlog, which is applied
//! before anything else is done with the ledger.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock};

use whyoom_explain::growth::warning;
use whyoom_explain::occasion::Occasion;
use whyoom_explain::recording::Observed;
use whyoom_track::config::Fault;
use whyoom_track::ledger::{Alarm, Backlog, Chunk, Device, Due, Event, Ledger, Memory, PoolKind, Thresholds};

use crate::pools::allocators::PoolId;
use crate::settings::SETTINGS;
use crate::unnoticed::SafeIo;
use crate::watch::{Watch, fail_if_told, lock, thread_id};
use crate::{arch, faults, memory};

/// About 0.1 ms. An alarm that an event in the backlog raises is answered by the first event after that.
const TICKS_IN_BACKLOG: u64 = 1 << 18;

#[derive(Default)]
pub struct Books {
    ledger: Mutex<Ledger>,
    /// Only a job whose threads have met has one.
    backlog: OnceLock<Box<Backlog>>,
    /// A bit for each of the first devices that is open.
    open: AtomicU64,
}

per_thread! {
    /// When this thread began to use the backlog.
    static MET_ANOTHER: Option<u64> = None;
}

fn thresholds(total: Option<u64>) -> Thresholds {
    let config = &SETTINGS.config;
    let [growth, watermark] = [config.growth, config.watermark].map(|level| level?.of(total));
    Thresholds { growth, is_growth_chosen: config.is_growth_chosen, watermark, total }
}

impl Books {
    /// With every event so far in it.
    #[inline]
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.caught_up(lock(&self.ledger))
    }

    /// `None` if this thread's events are for the backlog.
    #[inline(always)]
    fn ledger_if_free(&self) -> Option<MutexGuard<'_, Ledger>> {
        if MET_ANOTHER.get().is_some_and(|then| arch::ticks().wrapping_sub(then) < TICKS_IN_BACKLOG) {
            return None;
        }
        let Ok(ledger) = self.ledger.try_lock() else { return self.when_taken() };
        faults::with_a_lock_held();
        MET_ANOTHER.set(None);
        Some(self.caught_up(ledger))
    }

    /// A watermark's report must come at the allocation that crosses it, which may be the job's last.
    #[cold]
    fn when_taken(&self) -> Option<MutexGuard<'_, Ledger>> {
        if SETTINGS.config.watermark.is_some() {
            return Some(self.ledger());
        }
        MET_ANOTHER.set(Some(arch::ticks()));
        None
    }

    #[inline(always)]
    fn caught_up<'a>(&self, mut ledger: MutexGuard<'a, Ledger>) -> MutexGuard<'a, Ledger> {
        if let Some(backlog) = self.backlog.get().filter(|backlog| !backlog.is_empty()) {
            catch_up(backlog, &mut ledger);
        }
        ledger
    }

    #[inline(always)]
    fn is_open(&self, device: Device) -> bool {
        self.open.load(Relaxed) & bit(device) != 0
    }
}

/// A thread that stayed at the lock would fetch the others' events one by one.
#[cold]
#[inline(never)]
fn catch_up(backlog: &Backlog, ledger: &mut Ledger) {
    if backlog.apply_to(ledger, thread_id()) {
        MET_ANOTHER.set(Some(arch::ticks()));
    }
}

#[inline(always)]
fn bit(device: Device) -> u64 {
    1u64.checked_shl(device).unwrap_or(0)
}

impl Watch {
    #[inline(never)]
    pub fn record(&self, event: Event) {
        match self.books.ledger_if_free() {
            Some(ledger) => self.change(ledger, |ledger| ledger.apply(event)),
            None => self.queue(event),
        }
    }

    #[inline(never)]
    fn queue(&self, event: Event) {
        if !self.books.backlog.get_or_init(Box::default).add(thread_id(), event) {
            self.change(self.books.ledger(), |_| {});
        }
    }

    /// For an event that may be the first on its device.
    pub fn record_on(&self, device: Device, event: Event) {
        self.open(device);
        self.record(event);
    }

    // The next two come for every tensor, and it takes time to build an event.

    #[inline(always)]
    pub fn take_chunk(&self, pool: PoolKind, device: Device, address: u64, chunk: Chunk, spot: u64) {
        self.open(device);
        match self.books.ledger_if_free() {
            Some(ledger) => self.change(ledger, |ledger| ledger.take_chunk(pool, device, address, chunk, spot)),
            None => self.queue(Event::ChunkTaken { pool, device, address, chunk, spot }),
        }
    }

    #[inline(always)]
    pub fn return_chunk(&self, pool: PoolKind, device: Device, address: u64) {
        match self.books.ledger_if_free() {
            Some(ledger) => self.change(ledger, |ledger| ledger.return_chunk(pool, device, address)),
            None => self.queue(Event::ChunkReturned { pool, device, address }),
        }
    }

    #[inline(always)]
    fn open(&self, device: Device) {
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

    pub fn limit(&self, PoolId { pool, memory }: PoolId, limit: u64) {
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
    fn change(&self, mut ledger: MutexGuard<Ledger>, change: impl FnOnce(&mut Ledger)) {
        fail_if_told(Fault::Ledger);
        change(&mut ledger);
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
        (1 << 20) + 1024 * ledger.live_count() + 768 * ledger.track_count()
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
            Some(warning) => self.holders.warnings.give(self, device, warning),
            None => self.books.ledger().looked(device, None),
        }
    }
}
