//! Gives each chunk its role: by its stack, and then by what autograd and the job's own objects say of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_report::{Role, Split};
use whyoom_track::frames::Maker;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Chunk, DeviceSnapshot, TrackId};
use whyoom_track::role::in_sharding;
use whyoom_track::shape::Shape;
use whyoom_track::stack::Stack;

use super::parts::Parts;
use super::tally::{Tally, class_on};
use crate::occasion::Failure;
use crate::setup::Model;

/// A chunk, a region outside the pools, or the request that failed.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub role: Role,
    pub bytes: u64,
    pub shape: Option<Shape>,
    pub stack: &'a Arc<Stack>,
    pub track: Option<TrackId>,
    /// The innermost module that was running.
    pub layer: Option<usize>,
    /// A copy of a weight that autocast has made, and that lasts for one pass.
    pub is_cast: bool,
    pub is_pinned: bool,
    /// A block of the model keeps it from step to step. `layer` is then its holder.
    pub is_buffer: bool,
}

impl Item<'_> {
    /// Whether its size goes with the batch.
    pub fn is_of_the_batch(&self) -> bool {
        !self.is_buffer && matches!(self.role, Role::Activations | Role::AttentionScores | Role::Logits | Role::KvCache)
    }
}

pub struct Sorted<'a> {
    pub items: Vec<Item<'a>>,
    pub request: Option<Item<'a>>,
    pub parts: Parts<'a>,
    /// The layers that give a score for each word.
    pub heads: Vec<usize>,
}

impl<'a> Sorted<'a> {
    pub fn of(device: &'a DeviceSnapshot, failure: Option<&'a Failure>, model: &'a Model) -> Sorted<'a> {
        let parts = Parts::of(model);
        let mut sorter = Sorter::new(device, failure, &parts);
        let mut items = Vec::new();
        for (kind, pool) in &device.pools {
            let is_pytorchs = kind.framework() == Some(Framework::PyTorch);
            let mut chunks: Vec<&(u64, Chunk)> = pool.chunks.iter().collect();
            chunks.sort_by_key(|(address, chunk)| (chunk.origin.time, *address));
            items.extend(chunks.into_iter().map(|(address, chunk)| sorter.chunk(*address, chunk, is_pytorchs)));
        }
        for (_, region) in &device.unpooled {
            let (stack, track) = (&region.origin.stack, region.origin.track);
            let item = sorter.by_stack(stack, region.bytes, None, None);
            let is_a_librarys = stack.framework().is_none() && !stack.python.is_empty();
            items.push(Item { role: if is_a_librarys { Role::Workspace } else { item.role }, track, ..item });
        }
        let request = failure.map(|failure| {
            let layer = model.calls.last().map(|call| call.layer);
            let item = sorter.by_stack(&failure.origin.stack, failure.bytes.unwrap_or(0), failure.shape, layer);
            sorter.refine(item, failure.framework() == Some(Framework::PyTorch))
        });
        let heads = sorter.heads;
        Sorted { items, request, parts, heads }
    }

    pub fn bytes(&self, is_wanted: impl Fn(&Item) -> bool) -> u64 {
        self.items.iter().filter(|item| is_wanted(item)).map(|item| item.bytes).sum()
    }

    pub fn bytes_of(&self, role: Role) -> u64 {
        self.bytes(|item| item.role == role)
    }

    pub fn has_buckets(&self) -> bool {
        self.items.iter().any(|item| item.role == Role::Buckets)
    }

    pub fn has_half_precision(&self) -> bool {
        self.items.iter().any(|item| item.shape.is_some_and(|shape| shape.dtype().ends_with("float16")))
    }

    /// Lends `with` the name of the item's part of the model.
    pub fn with_part<T>(&self, item: &Item, with: impl FnOnce(Option<&str>) -> T) -> T {
        match item.layer {
            Some(layer) => with(Some(&self.parts.name(layer))),
            None => with(class_on(item.stack)),
        }
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for item in &self.items {
            self.with_part(item, |part| tally.add(item.role, part, item.shape, item.bytes));
        }
        tally
    }

    pub fn split(&self) -> Split {
        let of = |roles: &[Role]| self.bytes(|item| roles.contains(&item.role));
        Split {
            weights_bytes: of(&[Role::Weights]),
            gradients_bytes: of(&[Role::Gradients, Role::Buckets]),
            optimiser_bytes: of(&[Role::Optimiser]),
            activations_bytes: self.bytes(|item| item.is_of_the_batch()),
            workspace_bytes: of(&[Role::Workspace]),
            other_bytes: self.bytes(|item| item.role == Role::Other || item.is_buffer),
        }
    }
}

struct Sorter<'a, 'p> {
    device: &'a DeviceSnapshot,
    parts: &'p Parts<'a>,
    heads: Vec<usize>,
    /// The elements of the largest tensor that a loss has made or asked for.
    loss_elements: Option<u64>,
    /// The addresses of the modules' weights.
    weights: FxHashSet<u64>,
    /// The same of the buffers in blocks, each with its layer and whether it is a cache.
    buffers: FxHashMap<u64, (usize, bool)>,
    /// The layer that made the latest chunk so far.
    latest: Option<usize>,
    /// How many weights of each size have no gradient yet. A gradient may be laid out as its weight's transpose.
    without_gradient: FxHashMap<u64, u64>,
    /// The same for float32 weights that have no cast yet, by their sizes.
    without_cast: FxHashMap<Vec<u64>, u64>,
}

impl<'a, 'p> Sorter<'a, 'p> {
    fn new(device: &'a DeviceSnapshot, failure: Option<&Failure>, parts: &'p Parts<'a>) -> Self {
        let all = || parts.model.layers.iter().flat_map(|layer| &layer.weights);
        let weights: FxHashSet<u64> = all().map(|weight| weight.address).collect();
        let frozen: FxHashSet<u64> = all().filter(|it| !it.is_trainable).map(|weight| weight.address).collect();
        let (mut without_gradient, mut without_cast) = (FxHashMap::default(), FxHashMap::default());
        for (address, chunk) in device.chunks().filter(|(address, it)| it.is_weight || weights.contains(address)) {
            *without_gradient.entry(chunk.tensor_bytes()).or_default() += u64::from(!frozen.contains(address));
            if let Some(shape) = chunk.shape.filter(|shape| shape.dtype() == "float32") {
                *without_cast.entry(shape.sizes().collect()).or_default() += 1;
            }
        }
        let in_blocks =
            parts.model.layers.iter().enumerate().filter(|&(layer, _)| parts.model.block_of(layer).is_some());
        let buffers =
            in_blocks.flat_map(|(at, layer)| layer.buffers.iter().map(move |it| (it.address, (at, it.is_cache))));
        let (heads, buffers) = (heads(parts), buffers.collect());
        let requests = device.trails.values().map(|trail| (&trail.stack, trail.record.shape));
        let requests = requests.chain(failure.map(|failure| (&failure.origin.stack, failure.shape)));
        let of_a_loss = requests.filter(|(stack, _)| stack.purpose.role(None) == Role::Logits);
        let loss_elements = of_a_loss.filter_map(|(_, shape)| Some(shape?.elements())).max();
        Sorter { device, parts, heads, loss_elements, weights, buffers, latest: None, without_gradient, without_cast }
    }

    fn by_stack(&self, stack: &'a Arc<Stack>, bytes: u64, shape: Option<Shape>, layer: Option<usize>) -> Item<'a> {
        let role = self.parts.model.role(stack, shape);
        Item { role, bytes, shape, stack, track: None, layer, is_cast: false, is_pinned: false, is_buffer: false }
    }

    fn chunk(&mut self, address: u64, chunk: &'a Chunk, is_pytorchs: bool) -> Item<'a> {
        let track = chunk.origin.track;
        let module = track.and_then(|track| self.device.trails.get(&track)).map_or(0, |trail| trail.module);
        // A module that is in no model, or that has gone, was called by one that is.
        let layer = self.parts.layer_at(module).or(self.latest.filter(|_| module != 0));
        self.latest = layer;
        let item = self.by_stack(&chunk.origin.stack, chunk.bytes, chunk.shape, layer);
        let item = Item { track, is_pinned: self.device.pinned.contains_key(&address), ..item };
        let is_weight = chunk.is_weight || self.weights.contains(&address);
        match (item.role, self.buffers.get(&address)) {
            (Role::Buckets | Role::KvCache, _) => item,
            // One that the model makes as it runs goes with the batch.
            (Role::Activations, Some((_, true))) if !item.is_pinned => Item { role: Role::KvCache, ..item },
            (Role::Weights | Role::Other, Some(&(layer, true))) => {
                Item { role: Role::KvCache, layer: Some(layer), is_buffer: true, ..item }
            }
            _ if is_weight => Item { role: Role::Weights, ..item },
            (Role::Other, Some(&(layer, _))) => Item { layer: Some(layer), is_buffer: true, ..item },
            _ => self.refine(item, is_pytorchs),
        }
    }

    fn refine(&mut self, item: Item<'a>, is_pytorchs: bool) -> Item<'a> {
        let is_sharded = || item.stack.python.iter().any(|frame| in_sharding(&frame.code).is_some());
        let role = match item.role {
            Role::Weights | Role::Optimiser | Role::Buckets | Role::KvCache => item.role,
            _ if !is_pytorchs => item.role,
            Role::Gradients if is_sharded() => Role::Gradients,
            _ if self.takes_cast(&item) => return Item { role: Role::Weights, is_cast: true, ..item },
            // cuBLAS and cuDNN get theirs straight from the allocator, as no tensor.
            _ if item.shape.is_none() && !item.is_pinned && !item.stack.python.is_empty() => Role::Workspace,
            Role::Gradients if !item.is_pinned && self.takes_gradient(&item) => Role::Gradients,
            Role::Activations | Role::Other | Role::Gradients if self.is_logits(&item) => Role::Logits,
            Role::Gradients => Role::Activations,
            Role::Other | Role::Workspace if item.is_pinned => Role::Activations,
            role => role,
        };
        Item { role, ..item }
    }

    fn takes_gradient(&mut self, item: &Item) -> bool {
        take(self.without_gradient.get_mut(&item.shape.map_or(item.bytes, |shape| shape.bytes())))
    }

    fn takes_cast(&mut self, item: &Item) -> bool {
        let half = item.shape.filter(|shape| item.stack.maker == Maker::Model && shape.dtype().ends_with("float16"));
        let Some(sizes) = half.map(|shape| shape.sizes().collect::<Vec<u64>>()) else { return false };
        let has_it = |layer| self.parts.model.weights(layer).any(|it| it.shape.sizes().eq(sizes.iter().copied()));
        item.layer.is_none_or(has_it) && take(self.without_cast.get_mut(&sizes))
    }

    /// As wide as an output layer's vocabulary, or else the input of the loss, which is of its size and is not saved.
    fn is_logits(&self, item: &Item) -> bool {
        let width = item.shape.filter(|shape| shape.sizes().count() > 1).and_then(|shape| shape.sizes().last());
        self.heads.iter().any(|&head| width.is_some() && width == vocabulary(self.parts.model, head))
            || (item.role == Role::Activations
                && !item.is_pinned
                && item.shape.is_some_and(|it| Some(it.elements()) == self.loss_elements))
    }
}

fn take(left: Option<&mut u64>) -> bool {
    left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
}

/// The rows of the layer's matrix.
pub fn vocabulary(model: &Model, layer: usize) -> Option<u64> {
    model.layers[layer].weights.first().filter(|weight| weight.shape.sizes().count() == 2)?.shape.sizes().next()
}

/// The layers that have a row for each word of an embedding in their model, where no other weight has that width. A translator
/// has two vocabularies, of a like size. Far smaller embeddings are those of positions and segments.
fn heads(parts: &Parts) -> Vec<usize> {
    let model = parts.model;
    let with_rows = |root: usize, words: u64| {
        let is_wide = |layer: &usize| !model.layers[*layer].is_embedding && vocabulary(model, *layer) == Some(words);
        let is_an_inner_width =
            model.weights(root).any(|weight| weight.shape.sizes().skip(1).any(|size| size == words));
        model.span(root).rfind(is_wide).filter(|_| !is_an_inner_width)
    };
    let of_root = |root: usize| {
        let embeddings = model.span(root).filter(|&it| model.layers[it].is_embedding);
        let sizes: BTreeSet<u64> = embeddings.filter_map(|it| vocabulary(model, it)).collect();
        sizes.range(sizes.last()? / 8..).rev().take(2).find_map(|&words| with_rows(root, words))
    };
    (0..model.layers.len()).filter(|&layer| model.layers[layer].parent.is_none()).filter_map(of_root).collect()
}
