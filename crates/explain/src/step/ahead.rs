//! The rest of a forward pass: each repeat of a block that has not run will keep what a finished one has kept.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use whyoom_report::Role;

use super::blocks::Blocks;
use crate::roles::{Item, Sorted};
use crate::setup::Optimiser;

/// A model ends in a few layers that are no repeats, such as a norm, a pooler and a classifier.
pub const LAST_LAYERS: usize = 4;
/// How far back the twin of a block is looked for.
const LONGEST_PERIOD: usize = 32;

/// The activations, the cache and autocast's casts, as they will be at the end of the pass.
#[derive(Default)]
pub struct Ahead<'a> {
    pub kept: Vec<Item<'a>>,
    /// What the layer that failed needs beyond that.
    pub working: u64,
    /// The layers with weights, and those of them of which nothing is known.
    pub layers: usize,
    pub unknown: usize,
    /// Of those: a convolution before the output layer. What it makes may be as large as a block's.
    has_pictures_to_make: bool,
    /// The blocks that are trained, and whose repeats have so far all been frozen.
    pub thawed: u64,
    /// It is in a loop over time, whose length is not known.
    pub is_in_a_recurrence: bool,
}

impl<'a> Ahead<'a> {
    pub fn of(sorted: &Sorted<'a>, blocks: &Blocks<'a>, optimisers: &[Optimiser], keeps_a_graph: bool) -> Self {
        let model = blocks.model;
        let wanted = sorted.request.filter(|it| is_kept(it) || it.role == Role::Workspace).map_or(0, |it| it.bytes);
        let is_looping = !model.calls.is_empty() && blocks.turns().is_some();
        let ahead = Ahead { working: wanted, is_in_a_recurrence: keeps_a_graph && is_looping, ..Ahead::default() };
        let running = model.calls.iter().flat_map(|call| model.lineage(call.layer)).collect();
        let mut tour = Tour { sorted, blocks, keeps_a_graph, running, ahead, replaced: FxHashSet::default() };
        // The job's own loop may be what goes through the list.
        let top = model.calls.first().and_then(|call| model.lineage(call.layer).find(|&it| !model.is_item(it)));
        if let Some(top) = top {
            tour.ahead.layers = tour.weighted(top).count();
            tour.visit(top);
            let mut convolutions = model.span(top).filter(|&layer| model.is_convolution(layer)).rev().skip(1);
            tour.ahead.has_pictures_to_make =
                convolutions.any(|it| !blocks.has_run_lately(it) && !tour.replaced.contains(&it));
        }
        let trained: FxHashSet<u64> = optimisers.iter().flat_map(|it| &it.weights).map(|it| it.address).collect();
        let mut saved = BTreeMap::new();
        for layer in (0..model.layers.len()).filter(|layer| top.is_none_or(|top| !model.span(top).contains(layer))) {
            if model.layers[layer].weights.iter().any(|weight| trained.contains(&weight.address)) {
                tour.ahead.layers += 1;
                // A layer's weights may be used by its parent, with no call.
                let user = model.layers[layer].parent.filter(|it| !tour.running.contains(it)).unwrap_or(layer);
                // A part that has run in this step has left something for the backward pass.
                let part = model.lineage(layer).take_while(|it| !tour.running.contains(it)).last().unwrap_or(layer);
                let has_saved = *saved.entry(part).or_insert_with(|| blocks.items(part).iter().any(|it| it.is_pinned));
                let has_run = blocks.has_run(user) && (has_saved || !keeps_a_graph);
                tour.ahead.unknown += usize::from(!has_run && !sorted.heads.contains(&layer));
            }
        }
        let stays = |item: &&Item| is_kept(item) && item.layer.is_none_or(|layer| !tour.replaced.contains(&layer));
        for item in sorted.items.iter().filter(stays) {
            // With no graph, what a running block has made ends with that block.
            let is_passing = !tour.lasts(item)
                && item.layer.and_then(|it| model.block_of(it)).is_some_and(|it| tour.running.contains(&it));
            match is_passing && !item.is_cast {
                true => tour.ahead.working = tour.ahead.working.saturating_add(item.bytes),
                false => tour.ahead.kept.push(*item),
            }
        }
        tour.ahead
    }

    pub fn is_whole(&self) -> bool {
        self.unknown <= LAST_LAYERS
            && 2 * self.unknown < self.layers
            && self.layers > 1
            && !self.has_pictures_to_make
            && self.thawed == 0
    }
}

fn is_kept(item: &Item) -> bool {
    item.is_cast || (item.is_of_the_batch() && item.role != Role::Logits)
}

struct Tour<'t, 'a> {
    sorted: &'t Sorted<'a>,
    blocks: &'t Blocks<'a>,
    keeps_a_graph: bool,
    running: FxHashSet<usize>,
    ahead: Ahead<'a>,
    /// The layers for which a finished twin stands in. What they have live is an earlier call's, or is not all there yet.
    replaced: FxHashSet<usize>,
}

impl<'a> Tour<'_, 'a> {
    fn weighted(&self, layer: usize) -> impl Iterator<Item = usize> + use<'_, 'a> {
        let model = self.blocks.model;
        model.span(layer).filter(|it| !model.layers[*it].weights.is_empty() && !self.sorted.heads.contains(it))
    }

    fn visit(&mut self, parent: usize) {
        let (blocks, model) = (self.blocks, self.blocks.model);
        let children: Vec<usize> = model.children(parent).collect();
        if children.iter().all(|&child| model.is_item(child)) {
            return self.visit_list(parent, &children);
        }
        for child in children {
            let is_a_list = model.children(child).next().is_some_and(|first| model.is_item(first));
            if self.running.contains(&child) || (is_a_list && blocks.has_run_lately(child)) {
                self.visit(child);
            } else if !blocks.has_run_lately(child) {
                self.ahead.unknown += self.weighted(child).count();
            }
        }
    }

    fn visit_list(&mut self, list: usize, items: &[usize]) {
        let (blocks, model) = (self.blocks, self.blocks.model);
        let running = items.iter().position(|item| self.running.contains(item));
        let after_the_last = || items.iter().rposition(|&item| blocks.has_run_lately(item)).map_or(0, |last| last + 1);
        let (finished, rest) = items.split_at(running.unwrap_or_else(after_the_last));
        let running = running.map(|index| items[index]);
        let (mut repeats, mut is_lost) = (BTreeMap::<usize, u64>::new(), false);
        for &item in rest {
            let twin = self.finished_twin(item, finished, running).filter(|_| !is_lost);
            let unfinished = running.filter(|&it| it != item && !is_lost && model.are_twins(it, item));
            let is_thawed = || {
                finished
                    .last()
                    .or(running.as_ref())
                    .is_some_and(|&it| model.are_built_alike(it, item) && !model.are_twins(it, item))
            };
            self.ahead.thawed +=
                u64::from(twin.is_none() && model.weights(item).any(|it| it.is_trainable) && is_thawed());
            if let Some(twin) = twin {
                *repeats.entry(twin).or_default() += 1;
                self.replaced.extend(model.span(item));
                if Some(item) == running {
                    self.weigh_work(item, twin);
                }
            } else if Some(item) == running {
                self.visit(item);
            } else if let Some(twin) = unfinished.filter(|_| self.is_even(item, finished, running)) {
                let so_far =
                    blocks.items(twin).iter().filter(|it| self.lasts(it) && (it.is_pinned || !self.keeps_a_graph));
                self.ahead.kept.extend(so_far.collect::<Vec<_>>());
                self.replaced.extend(model.span(item));
                self.ahead.unknown += self.weighted(twin).filter(|&layer| !blocks.has_run_lately(layer)).count();
            } else {
                self.ahead.unknown += self.weighted(item).count();
                // In a flat list, a new kind of layer may change the size of all that follows.
                is_lost |= model.is_leaf(item) && self.weighted(item).next().is_some();
            }
        }
        for (&twin, &count) in &repeats {
            let kept: Vec<Item> = blocks.items(twin).iter().filter(|item| self.lasts(item)).copied().collect();
            self.ahead
                .kept
                .extend(kept.into_iter().map(|item| Item { bytes: item.bytes.saturating_mul(count), ..item }));
        }
        self.repeat_the_loop(list, finished.len() as u64, repeats.values().sum());
    }

    /// With no graph, only the cache outlasts its block.
    fn lasts(&self, item: &Item) -> bool {
        is_kept(item) && (self.keeps_a_graph || item.role == Role::KvCache)
    }

    /// The last but one if there are two, since the last one's result may be live only as the next one's input.
    fn finished_twin(&self, item: usize, finished: &[usize], running: Option<usize>) -> Option<usize> {
        self.twins(item, finished).take(2).last().filter(|_| self.is_even(item, finished, running))
    }

    fn twins(&self, item: usize, among: &[usize]) -> impl Iterator<Item = usize> {
        among.iter().rev().take(LONGEST_PERIOD).copied().filter(move |&other| self.blocks.model.are_twins(other, item))
    }

    /// Whether the latest twins of this block have worked on tensors of one size.
    fn is_even(&self, item: usize, finished: &[usize], running: Option<usize>) -> bool {
        let (model, innermost) = (self.blocks.model, self.blocks.model.calls.last().map(|call| call.layer));
        let running = running.filter(|&running| model.are_twins(running, item));
        let latest: Vec<usize> = running.into_iter().chain(self.twins(item, finished).take(2)).collect();
        latest.windows(2).all(|two| self.blocks.are_alike(two[0], two[1], innermost))
    }

    fn weigh_work(&mut self, running: usize, twin: usize) {
        let live: u64 = self.blocks.items(running).iter().filter(|item| is_kept(item)).map(|item| item.bytes).sum();
        let kept: u64 = self.blocks.items(twin).iter().filter(|item| self.lasts(item)).map(|item| item.bytes).sum();
        self.ahead.working = self.ahead.working.saturating_add(live).saturating_sub(kept);
    }

    /// The loop that calls the blocks may keep a tensor of its own at each turn, such as a residual sum.
    fn repeat_the_loop(&mut self, list: usize, finished: u64, to_come: u64) {
        let Some(owner) = self.blocks.model.layers[list].parent.filter(|_| finished >= 3) else { return };
        let mut tracks = BTreeMap::new();
        let model = self.blocks.model;
        let is_its_own =
            |layer: usize| layer == owner || (model.layers[layer].parent == Some(owner) && model.is_leaf(layer));
        for item in
            self.blocks.items(owner).iter().filter(|item| item.layer.is_some_and(is_its_own) && self.lasts(item))
        {
            tracks.entry(item.track).or_insert((0, *item)).0 += 1;
        }
        let each_turn = tracks.into_values().filter(|&(count, _)| count >= finished);
        self.ahead.kept.extend(each_turn.map(|(_, item)| Item { bytes: item.bytes.saturating_mul(to_come), ..item }));
    }
}
