//! The levers that one job has.

use whyoom_report::Phase;

use crate::libraries::{Cut, InUse, Lever};
use crate::step::Forecast;

const MOST_HALVINGS: u32 = 12;
/// With no batch size to go by, the batch is not taken to be larger than this.
const MOST_PARTS: u64 = 16;
const SHORTEST_LENGTH: u64 = 64;
/// A text that is cut shorter is another task.
const SHORTEST_TEXT: u64 = 512;

/// One lever at each of its settings, mildest first, each with the library's words for it.
pub type Offer = Vec<(Lever, String)>;

/// Cheapest first.
pub fn offers(forecast: &Forecast, libraries: &InUse) -> Vec<Offer> {
    let in_words = |levers: Vec<Lever>| -> Offer {
        levers.into_iter().filter_map(|lever| Some((lever, libraries.words(lever)?))).collect()
    };
    let switches = switches(forecast, libraries).into_iter().filter(|&(applies, _)| applies).map(|(_, it)| vec![it]);
    let mut offers: Vec<Offer> = switches.chain(dials(forecast, libraries)).map(in_words).collect();
    offers.retain(|offer| !offer.is_empty());
    offers.sort_by_key(|offer| offer[0].0.cost());
    offers
}

fn switches(forecast: &Forecast, libraries: &InUse) -> Vec<(bool, Lever)> {
    let Forecast { load, state, stacked, is_training, batch, .. } = forecast;
    let (is_training, is_loading) = (*is_training, forecast.step.phase == Phase::Loading);
    let is_in_float32 = state.in_float32 > load.weights / 2;
    let is_trained_whole = !load.is_frozen();
    let has_fused_attention = libraries.job.has_called("scaled_dot_product_attention");
    vec![
        (state.may_need_no_graph, Lever::NoGrad { is_likely: state.is_evaluating }),
        (load.leftover > 0, Lever::ZeroGrad),
        (load.update > 0, Lever::FuseUpdate { can_fuse: state.can_fuse }),
        (load.buckets > 0 && !state.has_gradients_in_buckets, Lever::BucketView),
        (stacked.share_of_scores > 0.0 && !has_fused_attention, Lever::FuseAttention),
        (*batch > Some(1), Lever::Slice { batch: batch.unwrap_or(1) }),
        (load.data > forecast.need() / 4, Lever::DataOnHost),
        (!is_loading, Lever::Tile),
        (is_training && !forecast.is_checkpointed && stacked.outputs > 0, Lever::Checkpoint),
        (is_training && load.logits > 0 && !libraries.facts.has_fused_loss, Lever::ChunkLoss),
        (state.idle > 0, Lever::OffloadIdle),
        (is_training && is_in_float32 && !state.has_half_precision, Lever::Autocast),
        (
            is_in_float32 && (!is_training || libraries.job.has_bfloat16()),
            Lever::HalveWeights { is_trained: is_trained_whole },
        ),
        (load.cache > 0, Lever::OffloadCache),
        (load.optimiser > 0 && state.trained_elements > 0, Lever::EightBitOptimiser),
        (load.optimiser > 0, Lever::OffloadOptimiser),
        (load.optimiser > 0 && state.optimiser.as_deref() != Some("Adafactor"), Lever::LeanOptimiser),
        // With adapters, the blocks that are frozen now would keep their activations too.
        (is_trained_whole && !stacked.is_partly_frozen, Lever::Adapters),
        (!state.is_quantised, Lever::Quantise),
        (!is_training, Lever::OffloadWeights),
    ]
}

fn dials(forecast: &Forecast, libraries: &InUse) -> [Vec<Lever>; 5] {
    let Forecast { load, batch, is_training, .. } = *forecast;
    let divisors = || (1..=MOST_HALVINGS).map(|times| 1u64 << times);
    let halvings = || divisors().filter(|_| load.of_the_batch() > 0);
    let longest = forecast.buffers.and_then(|buffers| buffers.shape.sizes().max()).unwrap_or(0);
    let sizes = divisors().map(|parts| longest / parts).take_while(|&to| to >= SHORTEST_LENGTH);
    let buffers = sizes.map(|to| Lever::ShrinkBuffers { from: longest, to });
    // A batch of 6 goes to 3 and then to 1.
    let smallest = 1 + u64::from(is_training && forecast.has_batch_norm);
    let cuts = halvings().take_while(|&parts| parts <= batch.map_or(MOST_PARTS, |batch| batch / smallest));
    let batches = cuts.map(|parts| Lever::Batch { cut: Cut { from: batch, parts }, is_training });
    let (prompt, last) = libraries.facts.prompt_length.zip(libraries.facts.final_length).unwrap_or_default();
    let fewer = halvings().map(|parts| last.saturating_sub(prompt) / parts).take_while(|&to| to >= SHORTEST_LENGTH);
    let tokens = fewer.map(|to| Lever::NewTokens { to, factor: (prompt + to) as f64 / last as f64 });
    let from = forecast.length.filter(|_| last == 0).unwrap_or(0);
    let shorter = halvings().map(|parts| from.next_power_of_two() / parts).take_while(|&to| to >= SHORTEST_TEXT);
    let gpus =
        (1..=6).map(|times| Lever::Shard { times: 1 << times }).filter(|_| is_training && load.state() > load.weights);
    [
        batches.collect(),
        buffers.collect(),
        tokens.collect(),
        shorter.map(|to| Lever::Length { from, to }).collect(),
        gpus.collect(),
    ]
}
