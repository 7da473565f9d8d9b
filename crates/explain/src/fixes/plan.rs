//! Finds the least change that makes the step fit, and others that would.

use super::effect::Estimate;
use super::offers::{Offer, offers};
use crate::libraries::{InUse, Lever};
use crate::step::Forecast;

/// In all the plans together.
const MOST_LEVERS: usize = 3;
/// A saving of less than one over this share of the device is worth no change.
const TRIFLE: u64 = 50;

/// Levers that are to be pulled together.
#[derive(Clone)]
pub struct Plan {
    pub levers: Vec<Lever>,
    pub words: Vec<String>,
    pub estimate: Estimate,
    /// The offers that it takes, by their places.
    taken: Vec<usize>,
}

impl Plan {
    fn cost(&self) -> u32 {
        self.levers.iter().map(|lever| lever.cost()).sum()
    }
}

/// The first leaves a margin if any does. If none fits at all, there is only the one that saves most.
pub fn plans(forecast: &Forecast, libraries: &InUse, capacity: u64) -> Vec<Plan> {
    let offers = offers(forecast, libraries);
    let (mut all, unchanged) = (Vec::new(), Estimate::of(forecast, &[]));
    extend(&mut all, &mut Vec::new(), &offers, &|taken| mildest(forecast, &offers, taken, capacity));
    // A step may fail for its gaps, though it would fit without them. It must then shrink by as much as they may take.
    let least_saving = (unchanged.with_margin - unchanged.peak).min(capacity / 20);
    all.retain(|plan| plan.estimate.peak.saturating_add(least_saving) <= unchanged.peak);
    all.sort_by_key(|plan| (plan.cost(), plan.estimate.peak));
    let first = (all.iter().find(|plan| plan.estimate.with_margin <= capacity))
        .or_else(|| all.iter().find(|plan| plan.estimate.peak <= capacity))
        .or_else(|| all.iter().min_by_key(|plan| (plan.estimate.peak / (capacity / 20).max(1), plan.cost())));
    // A lever that only tips a plan over the margin is not worth pulling.
    let without_trifles = |whole: &Plan| {
        let most = capacity.min(whole.estimate.peak.saturating_add(capacity / TRIFLE));
        all.iter().find(|it| it.estimate.peak <= most && it.levers.iter().all(|lever| whole.levers.contains(lever)))
    };
    let mut chosen = Vec::from_iter(first.and_then(without_trifles).or(first).cloned());
    // Plans with no margin often fail, so one is offered only where none has any. A smaller batch is the exception: its
    // estimate is the closest, and the evidence says that it would fit.
    let has_a_margin = |plan: &Plan| plan.estimate.with_margin <= capacity;
    let may_be_tight =
        |plan: &Plan| !first.is_some_and(has_a_margin) || matches!(plan.levers[..], [Lever::Batch { .. }]);
    let is_as_safe = |plan: &&Plan| has_a_margin(plan) || (plan.estimate.peak <= capacity && may_be_tight(plan));
    for plan in all.iter().filter(is_as_safe) {
        let taken = || chosen.iter().flat_map(|plan| &plan.taken);
        if taken().count() + plan.taken.len() <= MOST_LEVERS && !taken().any(|offer| plan.taken.contains(offer)) {
            chosen.push(plan.clone());
        }
    }
    chosen
}

/// Adds a plan for each set of offers that begins with `taken`.
fn extend(all: &mut Vec<Plan>, taken: &mut Vec<usize>, offers: &[Offer], plan: &dyn Fn(&[usize]) -> Option<Plan>) {
    for next in taken.last().map_or(0, |last| last + 1)..offers.len() {
        taken.push(next);
        all.extend(plan(taken));
        if taken.len() < MOST_LEVERS {
            extend(all, taken, offers, plan);
        }
        taken.pop();
    }
}

/// Each offer starts at its strongest setting, and then the dearest is eased off first, as far as the margin allows.
fn mildest(forecast: &Forecast, offers: &[Offer], taken: &[usize], capacity: u64) -> Option<Plan> {
    let mut settings: Vec<usize> = taken.iter().map(|&offer| offers[offer].len() - 1).collect();
    let levers =
        |settings: &[usize]| -> Vec<Lever> { taken.iter().zip(settings).map(|(&it, &at)| offers[it][at].0).collect() };
    go_together(forecast, &levers(&settings)).then_some(())?;
    for index in (0..taken.len()).rev() {
        let strongest = settings[index];
        let eased = |at: usize| {
            let mut eased = settings.clone();
            eased[index] = at;
            Estimate::of(forecast, &levers(&eased))
        };
        let least = eased(strongest).peak;
        // With no margin to be had, the last doublings of the GPUs gain a trifle.
        let is_as_good = |&at: &usize| {
            let peak = eased(at).peak;
            peak <= least.saturating_add(capacity / TRIFLE) && (peak <= capacity || least > capacity)
        };
        let mildest = (0..=strongest).find(|&at| eased(at).with_margin <= capacity);
        settings[index] = mildest.or_else(|| (0..strongest).find(is_as_good)).unwrap_or(strongest);
    }
    let words = taken.iter().zip(&settings).map(|(&offer, &at)| offers[offer][at].1.clone()).collect();
    let levers = levers(&settings);
    Some(Plan { estimate: Estimate::of(forecast, &levers), levers, words, taken: taken.to_vec() })
}

fn go_together(forecast: &Forecast, levers: &[Lever]) -> bool {
    use Lever::*;
    let count = |is_one: fn(&Lever) -> bool| levers.iter().filter(|lever| is_one(lever)).count();
    // Quantised weights cannot be trained.
    let is_frozen = forecast.load.is_frozen() || levers.contains(&Adapters);
    count(|it| matches!(it, FuseUpdate { .. } | EightBitOptimiser | OffloadOptimiser | LeanOptimiser)) <= 1
        && count(|it| matches!(it, Autocast | HalveWeights { .. })) <= 1
        && count(|it| matches!(it, OffloadIdle | OffloadWeights | Quantise | Shard { .. })) <= 1
        && count(|it| matches!(it, NoGrad { .. } | Checkpoint)) <= 1
        && (is_frozen || !levers.contains(&Quantise))
}
