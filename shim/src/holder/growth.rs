//! A warning of growth on a device. At default settings it waits until Python has been asked for its bounded buffers.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_explain::holder::{Allowance, Buffer};
use whyoom_explain::occasion::Occasion;
use whyoom_report::Growth;
use whyoom_track::ledger::{Device, Due};

use super::{IS_GROWTH_WAITING, walk};
use crate::cpython::{Api, Gil};
use crate::settings::SETTINGS;
use crate::unnoticed::SafeIo;
use crate::watch::{self, Watch, lock};

pub struct Warning {
    pub device: Device,
    pub due: Due,
    pub growth: Growth,
    /// Of the chunks that have piled up.
    pub addresses: FxHashSet<u64>,
}

#[derive(Default)]
pub struct Warnings {
    waiting: Mutex<Vec<Warning>>,
    allowances: Mutex<FxHashMap<Device, Allowance>>,
}

impl Warning {
    fn risen(&self) -> u64 {
        self.growth.to_bytes - self.growth.from_bytes
    }

    fn occasion(&self, watch: &Watch) -> Occasion {
        watch.books.ledger().looked(self.device, Some(self.risen()));
        Occasion::Growth(self.device, self.growth)
    }
}

impl Warnings {
    /// Answers the ledger's alarm. If the last question has had no answer by now, none will come.
    pub fn give(&self, watch: &Watch, warning: Warning) {
        let is_unanswered = lock(&self.waiting).extract_if(.., |old| old.device == warning.device).count() > 0;
        let is_covered = lock(&self.allowances).get(&warning.device).is_some_and(|it| it.covers(warning.risen()));
        let may_ask =
            !warning.due.is_chosen && !is_unanswered && SETTINGS.config.holder.is_some() && watch.stacks.is_in_python();
        if !is_covered && !may_ask {
            return watch.report(&warning.occasion(watch));
        }
        watch.books.ledger().looked(warning.device, None);
        if !is_covered {
            lock(&self.waiting).push(warning);
            match watch.holders.is_making_a_tensor(watch) {
                true => IS_GROWTH_WAITING.store(true, Relaxed),
                false => _ = Api::call_soon(&watch.stacks, on_main_thread),
            }
        }
    }

    /// On a thread that has the GIL.
    pub fn ask(&self, watch: &Watch, may_walk: bool) {
        let Some(time) = SETTINGS.config.holder else { return };
        for warning in std::mem::take(&mut *lock(&self.waiting)) {
            let _safe = SafeIo::begin();
            let buffers = Gil::of(&watch.stacks).map_or(Vec::new(), |python| python.buffers(time));
            // Only a tensor of PyTorch's tells where its data is.
            let has_the_pile = |buffer: &&Buffer| match may_walk {
                true => buffer.tensors.iter().any(|address| warning.addresses.contains(address)),
                false => buffer.has_arrays && 4 * buffer.length >= warning.growth.steps,
            };
            let buffers = buffers.iter().filter(has_the_pile);
            if lock(&self.allowances).entry(warning.device).or_default().extend(
                buffers,
                warning.risen(),
                warning.due.room,
            ) {
                continue;
            } else if may_walk {
                watch.report_before_a_walk(&warning.occasion(watch));
                walk(watch, |report| report.request.is_none(), false);
            } else {
                watch.report(&warning.occasion(watch));
            }
        }
    }
}

extern "C" fn on_main_thread(_: usize) -> c_int {
    watch::observe_if_started(|watch| watch.holders.warnings.ask(watch, false));
    0
}
