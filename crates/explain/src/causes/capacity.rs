//! How much the job wanted, and how much it could have had.

use whyoom_report::{Phase, Role};
use whyoom_track::framework::Framework;
use whyoom_track::ledger::PoolKind;

use super::case::Case;
use crate::fixes::Estimate;
use crate::step::Unseen;

#[derive(Clone, Copy)]
struct Cap {
    limit: u64,
    reserved: u64,
    /// The limit that the framework gives itself on an empty device, or a little less.
    usual: u64,
}

impl Case<'_> {
    pub fn wanted(&self) -> u64 {
        self.failure.and_then(|failure| failure.bytes).unwrap_or(0)
    }

    pub fn device_free(&self) -> u64 {
        self.device.ledger.free_bytes.unwrap_or(0)
    }

    /// What the main pool could still get from the device.
    pub fn free(&self) -> u64 {
        self.cap().map_or(self.device_free(), |cap| self.device_free().min(cap.limit.saturating_sub(cap.reserved)))
    }

    /// The pool whose request failed, or else the fullest.
    fn main_pool(&self) -> Option<PoolKind> {
        let fullest = || self.snapshot.pools.iter().max_by_key(|(_, pool)| pool.stats.in_use).map(|(&kind, _)| kind);
        self.failure.map(|failure| failure.pool).or_else(fullest)
    }

    /// The main pool's cap, where its limit is known.
    fn cap(&self) -> Option<Cap> {
        let kind = self.main_pool()?;
        let (pool, total) = (self.snapshot.pools.get(&kind)?, self.device.total_bytes?);
        let usual = total.saturating_sub(kind.framework()?.usual_reserve(total));
        // TensorFlow loses count of its limit once the driver has rounded a region up beyond it.
        Some(Cap { limit: pool.limit.filter(|&limit| limit >= pool.reserved)?, reserved: pool.reserved, usual })
    }

    /// How much more the main pool would have had, if others had not held these bytes.
    pub fn gain(&self, bytes: u64) -> u64 {
        let Some(cap) = self.cap() else { return bytes };
        // TensorFlow works its limit out from what is free at the start, and JAX from the total.
        let most = if self.framework() == Some(Framework::TensorFlow) { cap.limit.max(cap.usual) } else { cap.limit };
        bytes.min(most.saturating_sub(cap.reserved + self.free()))
    }

    /// The bytes that this process has, and those that it could still get from the device.
    pub fn capacity(&self) -> u64 {
        self.snapshot.in_use() + self.device.ledger.cached_bytes + self.free()
    }

    /// What it takes to get past the request, or to finish the optimiser's state that it is part of.
    pub fn need(&self) -> u64 {
        let making_state = self.forecast.as_ref().filter(|forecast| forecast.step.phase == Phase::Optimiser);
        let state =
            making_state.map_or(0, |it| it.load.optimiser.saturating_sub(self.sorted.bytes_of(Role::Optimiser)));
        self.snapshot.in_use().saturating_add(self.wanted().max(state))
    }

    /// What the whole step is known to need.
    pub fn step_need(&self) -> u64 {
        self.forecast.as_ref().map_or(self.need(), |forecast| forecast.need())
    }

    /// The same, with a guess at the layers of a model that have not run.
    pub fn likely_step_need(&self) -> u64 {
        match &self.forecast {
            Some(forecast) if forecast.is_guessed() => Estimate::of(forecast, &[]).peak,
            _ => self.step_need(),
        }
    }

    /// The same, erring high for training of which no step has finished. The holes are the cause only if this would fit.
    pub fn cautious_step_need(&self) -> u64 {
        match &self.forecast {
            Some(forecast) if forecast.unseen == Some(Unseen::Training) => {
                Estimate::of(forecast, &[]).peak.saturating_add(forecast.state.for_training)
            }
            Some(forecast) if forecast.step.number == Some(1) => Estimate::of(forecast, &[]).peak,
            _ => self.likely_step_need(),
        }
    }

    /// What would have had to be free besides, for the request to go through.
    pub fn shortfall(&self) -> u64 {
        match self.is_capped() {
            true => self.wanted(),
            false => self.wanted().saturating_sub(self.free()),
        }
    }

    /// The pool gave up without asking the driver, which had room. The share that a framework leaves alone by default
    /// is not room: the job is simply too large.
    pub fn is_capped(&self) -> bool {
        let (Some(failure), Some(free)) = (self.failure, self.device.ledger.free_bytes) else { return false };
        let Some(cap) = self.cap() else { return failure.is_unasked && free >= self.wanted() };
        let reserve = self.device.total_bytes.unwrap_or(0) - cap.usual;
        let spare = (free - self.free()).saturating_sub(reserve);
        spare >= self.noticeable() && self.need() <= self.capacity() + spare
    }

    /// Less than this is the slack that every job has, and no cause.
    pub fn noticeable(&self) -> u64 {
        self.device.total_bytes.unwrap_or(self.capacity()) / 20
    }

    /// Whether memory that the job need not hold is enough to be a cause.
    pub fn matters(&self, bytes: u64) -> bool {
        let in_use = self.snapshot.in_use();
        match (self.failure, self.report.growth) {
            (Some(_), _) => {
                // Beside a much larger idle cache, what matters is where it lies and not its size.
                let is_enough = bytes >= self.shortfall() && bytes >= self.device.ledger.cached_bytes / 4;
                let whole = if self.is_capped() { in_use } else { self.capacity() };
                bytes > whole / 100 && (is_enough || (bytes >= whole / 4 && self.wanted() <= self.capacity()))
            }
            (None, Some(growth)) => bytes > (growth.to_bytes - growth.from_bytes) / 10,
            (None, None) => bytes > in_use / 10,
        }
    }
}
