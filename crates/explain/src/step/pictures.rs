//! A guess at the rest of a convolutional net, whose later layers are no repeats of its first.
//!
//! Each layer's result has its channels, over an area that the strides before it have shrunk. That is no more than a guess,
//! since a net may pool or enlarge with a function, which no module shows.

use rustc_hash::FxHashSet;

use super::blocks::Blocks;
use crate::setup::Model;

/// A decoder mirrors its encoder, with the encoder's results joined to its own.
const DECODER: f64 = 2.5;

/// What the whole pass will keep, as a multiple of what the layers that have run keep. `None` for a model with no pictures.
pub fn whole_over_finished(blocks: &Blocks) -> Option<f64> {
    let model = blocks.model;
    let span = model.span(model.calls.first()?.layer);
    let last = span.clone().rfind(|&layer| is_convolution(model, layer))?;
    let (mut area, mut has_shrunk) = (1.0, FxHashSet::default());
    // The channels and the area of each layer's result, and whether it has been made.
    let mut results = Vec::new();
    for layer in span.start..=last {
        // A block's shortcut has the stride of its main path again.
        let unit = model.lineage(layer).skip(1).find(|&it| model.is_item(it) && !model.layers[it].is_list);
        let scale = model.layers[layer].area_scale;
        if scale != 1.0 && unit.is_none_or(|unit| has_shrunk.insert(unit)) {
            area *= scale;
        }
        let channels = model.layers[layer].weights.first().and_then(|weight| weight.shape.sizes().next());
        results.extend(channels.map(|channels| (channels as f64, area, blocks.has_run_lately(layer))));
    }
    let widest = results.iter().map(|&(channels, ..)| channels).fold(0.0, f64::max);
    let smallest = results.iter().map(|&(_, area, _)| area).fold(f64::MAX, f64::min);
    // A net that ends far narrower than it has been is a decoder, or has one. It enlarges its pictures again.
    let enlarges_unseen = results.iter().rev().take(4).all(|it| it.0 <= widest / 4.0) && area == smallest;
    let sum =
        |is_wanted: fn(bool) -> bool| results.iter().filter(|it| is_wanted(it.2)).map(|it| it.0 * it.1).sum::<f64>();
    let (whole, finished) = (sum(|_| true), sum(|has_run| has_run));
    (finished > 0.0).then(|| whole / finished * if enlarges_unseen { DECODER } else { 1.0 })
}

fn is_convolution(model: &Model, layer: usize) -> bool {
    model.layers[layer].weights.first().is_some_and(|weight| weight.shape.sizes().count() > 2)
}
