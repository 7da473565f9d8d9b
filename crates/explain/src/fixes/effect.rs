//! What a step would need with some levers pulled. It errs high, where the forecast errs low.

use crate::libraries::Lever;
use crate::step::{Forecast, Load, Unseen, scaled};

/// What autocast leaves of float32 activations. Norms, softmax and the residual stream stay in float32.
const UNDER_AUTOCAST: f64 = 0.7;
/// Four bits, and a scale for each block of weights.
const BYTES_WHEN_QUANTISED: f64 = 0.57;
const LOSS_CHUNKS: u64 = 8;
/// LoRA's weights, as one over this share of the model's.
const ADAPTERS: u64 = 100;
/// PEFT keeps its adapters in float32. On a model in 16 bits, each saves a copy of its input.
const WITH_ADAPTERS: f64 = 1.4;
const TILES: f64 = 4.0;
/// What a loss such as distillation's makes of the logits, against what cross-entropy does.
const OWN_LOSS: f64 = 2.5;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub peak: u64,
    /// With room for the allocator's gaps, which go with what comes and goes, and for the forecast's error.
    pub with_margin: u64,
}

impl Estimate {
    /// `levers` come cheapest first, so that quantising follows halving.
    pub fn of(forecast: &Forecast, levers: &[Lever]) -> Estimate {
        let mut load = cautious(forecast);
        // These two go first, since they say what the batch's part is made of.
        let is_first = |lever: &&Lever| matches!(lever, Lever::Checkpoint | Lever::NoGrad { .. });
        for &lever in levers.iter().filter(is_first).chain(levers.iter().filter(|lever| !is_first(lever))) {
            load = pull(forecast, load, lever);
        }
        let peak = load.peak();
        // A few large tensors may lose as much as one of them to a gap.
        let gaps = ((peak - load.resident()) / 8).max(load.logits.max(load.working) / 3);
        // A gradient that is added to an earlier one is made whole first.
        let share = forecast.state.largest_trained as f64 / forecast.state.trained_elements.max(1) as f64;
        let addend = if load.keeps_gradients { scaled(load.gradients, share) } else { 0 };
        let error = peak / 50 + if forecast.unseen.is_some() { load.of_the_batch() / 4 } else { 0 };
        Estimate { peak, with_margin: [gaps, addend, error].into_iter().fold(peak, u64::saturating_add) }
    }
}

/// The largest batch that would fit as the job is, with no margin. It is 0 if not even one sample would.
pub fn largest_batch(forecast: &Forecast, capacity: u64) -> Option<u64> {
    let batch = forecast.batch?;
    let fits = |size: u64| forecast.load.with_batch(size as f64 / batch as f64).peak() <= capacity;
    let (mut low, mut high) = (0, batch);
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if fits(middle) { low = middle } else { high = middle }
    }
    // More than two digits would claim too much.
    Some(low - low % 10u64.pow(low.max(10).ilog10() - 1))
}

/// With a guess at what could not be foreseen, and with the temporaries of a backward pass.
fn cautious(forecast: &Forecast) -> Load {
    let mut load = forecast.load;
    (load.activations, load.scores) = (scaled(load.activations, forecast.guess), scaled(load.scores, forecast.guess));
    load.activations = load.activations.max(forecast.likely_activations);
    load.working = match (forecast.keeps_a_graph, forecast.is_checkpointed) {
        (true, true) => load.working.max(recomputing(forecast)),
        (true, false) => load.working.max(forecast.largest_activation.saturating_mul(2)),
        (false, _) if forecast.unseen.is_some() => {
            scaled(load.working, forecast.guess).max(forecast.stacked.at_its_widest)
        }
        (false, _) => load.working,
    };
    (load.logits, load.cache) = (forecast.likely_logits, load.cache.max(forecast.likely_cache));
    if forecast.is_guessed() && forecast.is_training && forecast.state.is_under_autocast() {
        load.casts = load.casts.max(forecast.state.in_float32 / 2);
    }
    if forecast.unseen == Some(Unseen::Loss) {
        load.logits = scaled(load.logits, OWN_LOSS);
    }
    load
}

/// One block's activations, and the gradients that go through them.
fn recomputing(forecast: &Forecast) -> u64 {
    forecast.recomputing()[1].saturating_add(forecast.largest_activation)
}

fn pull(forecast: &Forecast, load: Load, lever: Lever) -> Load {
    let (state, stacked) = (&forecast.state, forecast.stacked);
    // What must be on the device in one piece, when the rest is elsewhere.
    let gathered = (state.in_embeddings + 2 * stacked.weights).min(load.weights);
    // An earlier lever may have halved the weights.
    let is_in_float32 = load.weights > forecast.load.weights / 4 * 3 && state.in_float32 > load.weights / 2;
    let with_state = |load: Load, factor| {
        let [gradients, optimiser, update, buckets] =
            [load.gradients, load.optimiser, load.update, load.buckets].map(|bytes| scaled(bytes, factor));
        Load { gradients, optimiser, update, buckets, ..load }
    };
    match lever {
        Lever::NoGrad { .. } => {
            let working = load.working.max(stacked.work).max(forecast.largest_activation.saturating_mul(4));
            Load { activations: 0, scores: 0, working, logits: load.logits / 2, ..load }
        }
        Lever::ZeroGrad => Load { leftover: 0, ..load },
        Lever::FuseUpdate { .. } => Load { update: 0, ..load },
        // The buckets hold the gradients from then on.
        Lever::BucketView => Load { gradients: load.gradients.saturating_sub(load.buckets), ..load },
        Lever::FuseAttention => {
            Load { scores: 0, working: scaled(load.working, 1.0 - stacked.share_of_scores), ..load }
        }
        Lever::Slice { batch } => load.with_batch(1.0 / batch as f64),
        Lever::Batch { cut, is_training } => {
            Load { keeps_gradients: load.keeps_gradients || is_training, ..load.with_batch(cut.factor()) }
        }
        Lever::ShrinkBuffers { from, to } => Load { buffers: scaled(load.buffers, to as f64 / from as f64), ..load },
        Lever::DataOnHost => Load { data: load.data / 8, ..load },
        Lever::Tile => load.with_batch(1.0 / TILES),
        Lever::Checkpoint => Load {
            activations: load.activations.min(forecast.outside_blocks.saturating_add(stacked.outputs)),
            scores: 0,
            working: load.working.max(recomputing(forecast)),
            ..load
        },
        // The output layer's gradient is summed over the chunks.
        Lever::ChunkLoss => {
            let sum = if load.gradients > load.weights / 2 { state.in_embeddings } else { 0 };
            Load { logits: load.logits / LOSS_CHUNKS, workspace: load.workspace + sum, ..load }
        }
        Lever::OffloadIdle => Load { weights: load.weights.saturating_sub(state.idle), ..load },
        Lever::Autocast => {
            let casts = if forecast.is_training { state.in_float32 / 2 } else { 0 };
            Load { casts, logits: load.logits, ..load.with_batch(UNDER_AUTOCAST) }
        }
        Lever::HalveWeights { .. } => {
            let halved = if load.casts > 0 { load } else { Load { logits: load.logits, ..load.with_batch(0.6) } };
            Load { weights: load.weights.saturating_sub(state.in_float32 / 2), casts: 0, ..with_state(halved, 0.5) }
        }
        Lever::NewTokens { factor, .. } => {
            let whole = scaled(load.cache.saturating_add(load.cache_to_come), factor);
            Load { cache: load.cache.min(whole), cache_to_come: whole.saturating_sub(load.cache), ..load }
        }
        // The layer that is running, and the next.
        Lever::OffloadCache => {
            let share = 3.0 / forecast.stacked.count.max(3) as f64;
            Load { cache: scaled(load.cache, share), cache_to_come: scaled(load.cache_to_come, share), ..load }
        }
        // Trainer keeps the two moments of an embedding in 32 bits.
        Lever::EightBitOptimiser => {
            Load { optimiser: state.trained_elements * 33 / 16 + state.trained_in_embeddings * 6, update: 0, ..load }
        }
        Lever::OffloadOptimiser => {
            let [weights, gradients] = [load.weights, load.gradients].map(|bytes| bytes.saturating_sub(state.masters));
            Load { weights, gradients: gradients.max(load.gradients / 2), optimiser: 0, update: 0, ..load }
        }
        // It works on one weight at a time, with up to five copies in float32.
        Lever::LeanOptimiser => {
            Load { optimiser: 0, update: state.largest_trained.saturating_mul(20).min(load.optimiser), ..load }
        }
        Lever::Adapters => {
            let factor = if is_in_float32 { 1.0 } else { WITH_ADAPTERS };
            let (activations, working) = (scaled(load.activations, factor), scaled(load.working, factor));
            Load { activations, working, ..with_state(load, 1.0 / ADAPTERS as f64) }
        }
        Lever::Quantise => {
            let element = if is_in_float32 { 4.0 } else { 2.0 };
            let rest = load.weights.saturating_sub(state.in_embeddings);
            let weights = load.weights - rest + scaled(rest, BYTES_WHEN_QUANTISED / element);
            Load { weights, workspace: load.workspace + stacked.weights, ..load }
        }
        Lever::OffloadWeights => Load { weights: gathered, ..load },
        Lever::Shard { times } => {
            let (factor, is_new) = (1.0 / times as f64, !state.is_sharded);
            let weights = scaled(load.weights, factor) + if is_new { 2 * gathered } else { 0 };
            Load { weights, buckets: 0, ..with_state(load, factor) }
        }
        Lever::Length { from, to } => load.with_batch(to as f64 / from as f64),
    }
}
