//! What each site, and each role, held at a device's peak.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyoom_report::{MemoryKind, Peak, Report, Role, Share, StackId, StackShare};
use whyoom_track::history::SiteKey;
use whyoom_track::ledger::{self, PeakShare, PeakSnapshot};
use whyoom_track::role;
use whyoom_track::stack::Stack;

use super::limits::{line_alone, the_rest};
use super::sites;
use super::stacks::StackTable;
use crate::roles::{Tally, class_on};

/// Smaller sites stand together as one more.
const MOST_SITES: usize = 200;
/// What the stacks of one peak may add to a report. Beyond it, a stack is cut down to its site's line.
const MOST_NEW_FRAMES: usize = 50_000;

/// A peak whose stacks have numbers and no lines yet.
pub struct Unnamed {
    peak: Peak,
    pooled: Vec<StackShare>,
    unpooled: Vec<StackShare>,
}

impl Unnamed {
    /// Call this once everything else in the report has its stacks, since those cost nothing more.
    pub fn of(device: ledger::Device, peak: &PeakSnapshot, stacks: &mut StackTable) -> Unnamed {
        let mut numbers = Numbers { stacks, new_frames: 0, known: FxHashMap::default() };
        let stack = numbers.whole(&peak.stack);
        let (mut pooled, mut unpooled) = (BTreeMap::new(), BTreeMap::new());
        for (share, is_listed) in by_stack(&peak.shares) {
            let stack = if is_listed { numbers.within_limits(&share.stack) } else { numbers.stand_in(the_rest()) };
            let totals = if share.is_unpooled && is_listed { &mut unpooled } else { &mut pooled };
            let total = totals.entry(stack).or_insert(StackShare { stack, bytes: 0, count: 0 });
            total.bytes += share.held.bytes;
            total.count += share.held.count;
        }
        let peak = Peak {
            device,
            bytes: peak.shares.iter().map(|share| share.held.bytes).sum(),
            seconds: peak.time.seconds(),
            backward_passes: peak.backward_calls,
            location: None,
            op: None,
            stack,
            sites: Vec::new(),
            shares: by_role(&peak.shares),
        };
        Unnamed { peak, pooled: pooled.into_values().collect(), unpooled: unpooled.into_values().collect() }
    }

    pub fn named(self, report: &Report) -> Peak {
        let of_shares = |shares, is_unpooled| {
            sites::of_shares(report, shares, |_| None, MemoryKind::Device, Some(self.peak.device), is_unpooled)
        };
        let mut sites = of_shares(self.pooled, false);
        sites.extend(of_shares(self.unpooled, true));
        sites.sort_by_key(|site| Reverse(site.bytes));
        let stack = &report.stacks[self.peak.stack];
        let location = stack.location.map(|frame| report.frames[frame].clone());
        Peak { location, op: stack.op.clone(), sites, ..self.peak }
    }
}

/// The total of each stack, largest first, and whether its site is among the largest.
fn by_stack(tracks: &[PeakShare]) -> Vec<(PeakShare, bool)> {
    let (mut totals, mut places) = (Vec::<PeakShare>::new(), FxHashMap::default());
    for track in tracks {
        let place = *places.entry((Arc::as_ptr(&track.stack), track.is_unpooled)).or_insert(totals.len());
        match totals.get_mut(place) {
            Some(total) => {
                total.held.bytes += track.held.bytes;
                total.held.count += track.held.count;
            }
            None => totals.push(track.clone()),
        }
    }
    totals.sort_by_key(|total| Reverse(total.held.bytes));
    let (mut sites, mut places) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
    for (index, total) in totals.iter().enumerate() {
        let library = total.stack.owner().filter(|_| total.is_unpooled);
        let place = *places.entry((SiteKey::of(&total.stack), library)).or_insert(sites.len());
        sites.resize_with(sites.len().max(place + 1), Vec::new);
        sites[place].push(index);
    }
    sites.sort_by_cached_key(|site| Reverse(site.iter().map(|&index| totals[index].held.bytes).sum::<u64>()));
    let mut is_listed = vec![false; totals.len()];
    sites.iter().take(MOST_SITES).flatten().for_each(|&index| is_listed[index] = true);
    totals.into_iter().zip(is_listed).collect()
}

struct Numbers<'a> {
    stacks: &'a mut StackTable,
    new_frames: usize,
    /// The stacks that the peak has added to the table.
    known: FxHashMap<Arc<Stack>, StackId>,
}

impl Numbers<'_> {
    fn whole(&mut self, stack: &Arc<Stack>) -> StackId {
        self.existing(stack).unwrap_or_else(|| {
            self.new_frames += stack.depth();
            *self.known.entry(stack.clone()).or_insert(self.stacks.add(stack))
        })
    }

    fn within_limits(&mut self, stack: &Arc<Stack>) -> StackId {
        match self.new_frames + stack.depth() <= MOST_NEW_FRAMES {
            true => self.whole(stack),
            false => self.existing(stack).unwrap_or_else(|| self.stand_in(line_alone(stack))),
        }
    }

    fn stand_in(&mut self, stack: Stack) -> StackId {
        self.whole(&Arc::new(stack))
    }

    fn existing(&self, stack: &Arc<Stack>) -> Option<StackId> {
        self.stacks.id_if_whole(stack).or_else(|| self.known.get(stack).copied())
    }
}

fn by_role(tracks: &[PeakShare]) -> Vec<Share> {
    let mut tally = Tally::default();
    let of = |role| tracks.iter().filter(|it| it.role == role).map(|it| it.held.bytes).sum();
    let mut excess = role::beyond_the_weights(of(Role::Gradients), of(Role::Weights));
    // A weight has fewer dimensions than most activations.
    let mut tracks: Vec<&PeakShare> = tracks.iter().collect();
    tracks.sort_by_key(|track| Reverse(track.shape.map(|shape| (shape.sizes().count(), shape.bytes()))));
    for PeakShare { role, stack, shape, held, .. } in tracks {
        let moved = if *role == Role::Gradients { excess.min(held.bytes) } else { 0 };
        excess -= moved;
        tally.add(Role::Activations, None, *shape, moved);
        tally.add(*role, class_on(stack), *shape, held.bytes - moved);
    }
    tally.shares()
}
