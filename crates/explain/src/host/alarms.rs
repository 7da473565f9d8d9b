//! Decides when a `host` report is written.
//!
//! While it goes on, the loading of a data set looks just like a leak. So growth gets no report until something tells the
//! two apart. Until then the state has the evidence, should the job be killed.

use whyoom_report::units::MIB;
use whyoom_report::{Climb, LimitSource, Reason};
use whyoom_track::config::Config;

use super::monitor::Monitor;

pub const NEAR: f64 = 0.9;
const URGENT: f64 = 0.75;
const SMALLEST_GROWTH: u64 = 16 * MIB;
const SUSTAINED_SECONDS: f64 = 2.0;
const SUSTAINED_RISES: u64 = 6;
const LONGER_THAN_LOADING_SECONDS: f64 = 900.0;
const TRAINING_STEPS: u64 = 16;

/// Counts of what the process has done. One that only waits has not shown that its growth is over.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub cpu_seconds: f64,
    pub allocated_bytes: u64,
}

#[derive(Default)]
pub struct Alarms {
    reported: u64,
    /// The work when the memory last rose, and the backward calls when it began to.
    work_at_rise: Work,
    steps_at_start: Option<u64>,
    used_at_warning: u64,
    has_called_the_limit_low: bool,
    least_shared_memory: Option<u64>,
    has_reported_shared_memory: bool,
}

impl Alarms {
    /// `is_excused` is asked about growth that would otherwise be reported.
    pub fn check(
        &mut self,
        monitor: &Monitor,
        config: &Config,
        work: Work,
        is_excused: impl FnOnce(u64) -> bool,
    ) -> Option<Reason> {
        let host = &monitor.host;
        let own = || monitor.sites.iter().filter_map(|site| site.climb).chain(host.unexplained_climb);
        let climbs = || own().chain(host.copied_climb);
        if climbs().any(|climb| climb.quiet_seconds == 0.0) {
            self.work_at_rise = work;
        }
        let is_rising = climbs().chain(host.others_climb).next().is_some();
        self.steps_at_start = is_rising.then(|| self.steps_at_start.unwrap_or(monitor.outline.backward_calls));
        let has_settled = !is_rising && self.has_worked_since_the_rise(work);

        let own_rise = own().map(|climb| climb.bytes).sum();
        (self.near_limit(monitor, own_rise, is_rising, has_settled))
            .or_else(|| self.shared_memory(monitor))
            .or_else(|| self.growth(monitor, config, is_excused))
    }

    fn has_worked_since_the_rise(&self, work: Work) -> bool {
        work.cpu_seconds >= self.work_at_rise.cpu_seconds + 0.25
            || work.allocated_bytes >= self.work_at_rise.allocated_bytes + SMALLEST_GROWTH
    }

    fn near_limit(&mut self, monitor: &Monitor, own_rise: u64, is_rising: bool, has_settled: bool) -> Option<Reason> {
        let host = &monitor.host;
        let limit = host.limit.as_ref().filter(|limit| limit.share_used() >= NEAR)?;
        // On a machine that others have filled, a job that is small and steady has nothing to answer for.
        let is_large = host.job_bytes >= limit.used_bytes / 4 || limit.source == LimitSource::AddressSpace;
        if own_rise < limit.bytes / 50 && !(is_large && monitor.speaks_for_the_job()) {
            return None;
        }
        let is_worse =
            self.used_at_warning < limit.bytes && limit.used_bytes >= self.used_at_warning + limit.bytes / 16;
        if !(self.used_at_warning == 0 || (is_rising && is_worse) || (has_settled && !self.has_called_the_limit_low)) {
            return None;
        }
        self.used_at_warning = limit.used_bytes;
        self.has_called_the_limit_low |= !is_rising;
        self.reported = self.reported.max(own_rise);
        Some(Reason::NearLimit)
    }

    /// It may have been full of other jobs' files from the start.
    fn shared_memory(&mut self, monitor: &Monitor) -> Option<Reason> {
        let space = monitor.host.shared_memory?;
        let least =
            *self.least_shared_memory.insert(self.least_shared_memory.unwrap_or(u64::MAX).min(space.used_bytes));
        let own = monitor.host.resident_bytes - monitor.host.anonymous_bytes;
        let has_filled =
            own >= space.bytes / 4 || (space.used_bytes - least >= space.bytes / 4 && monitor.speaks_for_the_job());
        let is_due = space.is_nearly_full() && has_filled && !self.has_reported_shared_memory;
        self.has_reported_shared_memory |= is_due;
        is_due.then_some(Reason::SharedMemory)
    }

    fn growth(&mut self, monitor: &Monitor, config: &Config, is_excused: impl FnOnce(u64) -> bool) -> Option<Reason> {
        let host = &monitor.host;
        let is_sustained = |climb: &Climb| climb.seconds >= SUSTAINED_SECONDS && climb.rises >= SUSTAINED_RISES;
        let sites =
            || monitor.sites.iter().filter(|site| !site.is_loading && site.climb.as_ref().is_some_and(is_sustained));
        let unexplained = monitor.unexplained_after_loading();
        let idle = unexplained.filter(|climb| host.free_in_heap_bytes >= Some(climb.bytes / 2) && is_sustained(climb));
        let copied =
            host.copied_climb.filter(|climb| climb.seconds >= SUSTAINED_SECONDS && monitor.speaks_for_the_job());
        let climbs = || sites().filter_map(|site| site.climb).chain(unexplained.filter(is_sustained)).chain(copied);
        let risen: u64 = climbs().map(|climb| climb.bytes).sum();
        if risen < config.growth?.of(host.limit.as_ref().map(|limit| limit.bytes))?.max(SMALLEST_GROWTH) {
            return None;
        }
        let is_no_loading = config.is_growth_chosen
            || host.limit.as_ref().is_some_and(|limit| limit.share_used() >= URGENT)
            || self.steps_at_start.is_some_and(|steps| monitor.outline.backward_calls >= steps + TRAINING_STEPS)
            || climbs().any(|climb| climb.seconds >= LONGER_THAN_LOADING_SECONDS)
            || [idle, copied].into_iter().flatten().any(|climb| climb.bytes >= risen / 2)
            || sites().any(|site| site.bytes >= risen / 4 && site.piles[0].stack.passes_through("/matplotlib/"));
        let is_due = is_no_loading && risen >= 2 * self.reported && !is_excused(risen);
        is_due.then(|| (self.reported = risen, Reason::Growth).1)
    }
}
