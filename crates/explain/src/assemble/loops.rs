//! What grew over the whole run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyoom_report::{Frame, Loop, Pile, Report, StackShare};
use whyoom_track::ledger::{self, DeviceSnapshot, Snapshot};

use super::stacks::StackTable;
use crate::growth::budget;
use crate::growth::trend::Trend;

/// Loops whose stacks have numbers and no lines yet.
#[derive(Default)]
pub struct Unnamed(Vec<(ledger::Device, u64, Vec<StackShare>)>);

impl Unnamed {
    pub fn of(snapshot: &Snapshot, stacks: &mut StackTable) -> Unnamed {
        let mut of_device = |(&index, device): (_, &DeviceSnapshot)| {
            let sifted = budget::growth(device);
            // The log names their lines too.
            sifted
                .excused
                .iter()
                .filter(|(trend, _)| trend.bytes > device.peak / 1000)
                .for_each(|(trend, _)| _ = stacks.id(&trend.track.stack));
            let share = |it: &Trend| StackShare {
                stack: stacks.id(&it.track.stack),
                bytes: it.bytes,
                count: it.track.climb.last.count,
            };
            (index, device.steps, sifted.growth.iter().map(share).collect())
        };
        Unnamed(snapshot.devices.iter().map(&mut of_device).collect())
    }

    pub fn named(self, report: &Report) -> Vec<Loop> {
        self.0
            .into_iter()
            .map(|(device, steps, shares)| Loop { device, steps, piles: by_site(report, &shares) })
            .collect()
    }
}

fn by_site(report: &Report, shares: &[StackShare]) -> Vec<Pile> {
    let mut piles = BTreeMap::new();
    for share in shares {
        let stack = &report.stacks[share.stack];
        let location = stack.location.map(|frame| &report.frames[frame]);
        let new = || Pile { location: location.cloned(), op: stack.op.clone(), bytes: 0, count: 0 };
        let pile = piles.entry((location.map(Frame::line_key), &stack.op)).or_insert_with(new);
        (pile.bytes, pile.count) = (pile.bytes + share.bytes, pile.count + share.count);
    }
    let mut piles: Vec<Pile> = piles.into_values().collect();
    piles.sort_by_key(|pile| Reverse(pile.bytes));
    piles
}
