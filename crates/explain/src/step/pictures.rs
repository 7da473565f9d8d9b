//! A guess at the rest of a convolutional net, whose later layers are no repeats of its first.
//!
//! Each layer's result has its channels, over an area that the strides before it have shrunk. That is no more than a guess,
//! since a net may pool or enlarge with a function, which no module shows.

use rustc_hash::{FxHashMap, FxHashSet};

use super::ahead::LAST_LAYERS;
use super::blocks::Blocks;

/// A decoder mirrors its encoder, with the encoder's results joined to its own.
const DECODER: f64 = 2.5;

/// What the whole pass will keep, as a multiple of what the layers that have run keep. `None` for a model with no pictures.
pub fn whole_over_finished(blocks: &Blocks) -> Option<f64> {
    let model = blocks.model;
    let span = model.span(model.calls.first()?.layer);
    let last = span.clone().rfind(|&layer| model.is_convolution(layer))?;
    // A transformer may begin with convolutions, which say nothing of its blocks.
    let beyond = (last + 1..span.end).filter(|&layer| !model.layers[layer].weights.is_empty());
    (beyond.count() <= LAST_LAYERS).then_some(())?;
    // The area at which the encoder first had each count of channels.
    let (mut encoder, mut has_enlarged) = (FxHashMap::default(), false);
    let (mut area, mut has_shrunk) = (1.0, FxHashSet::default());
    // The channels and the area of each layer's result, and whether it has been made.
    let mut results = Vec::new();
    for layer in span.start..=last {
        // A block's shortcut has the stride of its main path again.
        let unit = model.lineage(layer).skip(1).find(|&it| model.is_item(it) && !model.layers[it].is_list);
        let scale = model.layers[layer].area_scale;
        if scale != 1.0 && unit.is_none_or(|unit| has_shrunk.insert(unit)) {
            (area, has_enlarged) = (area * scale, has_enlarged || scale > 1.0);
        }
        let Some(channels) = model.layers[layer].weights.first().and_then(|it| it.shape.sizes().next()) else {
            continue;
        };
        if !has_enlarged {
            encoder.entry(channels).or_insert(area);
        }
        // The middle of a net may be listed after its decoder.
        let area = encoder.get(&channels).map_or(area, |&there| area.min(4.0 * there));
        results.push((channels as f64, area, blocks.has_run_lately(layer)));
    }
    let first = results.first()?.0;
    let widest = results.iter().map(|&(channels, ..)| channels).fold(0.0, f64::max);

    // A net that widens with hardly a stride pools by a function, or by one module that it calls again and again.
    let strides = span.filter(|&layer| model.layers[layer].area_scale < 1.0).count();
    if strides < 2 && widest >= 4.0 * first && !has_enlarged {
        results.iter_mut().for_each(|(channels, area, _)| *area = (first / *channels).powi(2).min(1.0));
        has_enlarged = true;
    }
    // A net that ends as narrow as it began has a decoder, which enlarges its pictures again.
    let narrow = first.min(widest / 4.0);
    let enlarges_unseen = results.iter().rev().take(4).all(|it| it.0 <= narrow) && !has_enlarged;
    let sum =
        |is_wanted: fn(bool) -> bool| results.iter().filter(|it| is_wanted(it.2)).map(|it| it.0 * it.1).sum::<f64>();
    let (whole, finished) = (sum(|_| true), sum(|has_run| has_run));
    (finished > 0.0).then(|| whole / finished * if enlarges_unseen { DECODER } else { 1.0 })
}
