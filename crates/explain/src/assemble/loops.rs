//! What grew over the whole run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyoom_report::{Frame, Loop, Pile, Report, StackShare};
use whyoom_track::ledger::{self, Snapshot};

use super::stacks::StackTable;

/// Loops whose stacks have numbers and no lines yet.
#[derive(Default)]
pub struct Unnamed(Vec<(ledger::Device, u64, Vec<StackShare>)>);

impl Unnamed {
    pub fn of(snapshot: &Snapshot, stacks: &mut StackTable) -> Unnamed {
        let mut share =
            |it: &ledger::StackTotal| StackShare { stack: stacks.id(&it.stack), bytes: it.bytes, count: it.count };
        let devices = snapshot.devices.iter();
        Unnamed(devices.map(|(&index, it)| (index, it.steps, it.piles.iter().map(&mut share).collect())).collect())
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
