//! Puts the parts of a step together.

use whyoom_report::{Phase, Role, Share, Step};
use whyoom_track::frames::Maker;
use whyoom_track::ledger::{DeviceSnapshot, Trail};

use super::ahead::Ahead;
use super::blocks::{Blocks, Stacked};
use super::buffers::Buffers;
use super::input::{self, Swell};
use super::load::{Load, scaled};
use super::seen::Seen;
use super::state::State;
use super::{logits, position};
use crate::libraries::Facts;
use crate::roles::{Item, Sorted};
use crate::setup::Setup;

/// Why a need is only a lower bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unseen {
    /// So many of the model's layers have not run, and are no repeats of those that have.
    Layers {
        unknown: usize,
        of: usize,
    },
    /// The source calls the model again before the backward pass.
    CalledAgain,
    /// The job has a loss of its own on the logits, such as one between two models.
    Loss,
    Optimiser,
    /// A model runs with no graph, and an optimiser is waiting for its first step.
    Training,
    /// The step has not begun.
    Loading,
    /// The job is in no model, or Python's objects could not be read.
    Rest,
}

pub struct Forecast {
    pub step: Step,
    pub load: Load,
    pub state: State,
    pub stacked: Stacked,
    pub buffers: Option<Buffers>,
    pub unseen: Option<Unseen>,
    /// What the activations may come to, as a multiple, with the layers that are unseen.
    pub guess: f64,
    /// What the trained blocks will keep, where only frozen ones have run.
    pub likely_activations: u64,
    /// The logits, with those that are only a guess.
    pub likely_logits: u64,
    /// The cache of a text that is to be generated, where no layer has made its part yet.
    pub likely_cache: u64,
    /// It goes by the strides of a convolutional net or by the calls to come, and not just by the count of the layers.
    pub is_guess_informed: bool,
    /// A graph is being built or used, or will be once the pass is through its frozen layers.
    pub is_training: bool,
    pub keeps_a_graph: bool,
    pub is_checkpointed: bool,
    /// It takes statistics over the batch, and so cannot train on one sample.
    pub has_batch_norm: bool,
    /// Of the activations, those that are made outside the model's repeated blocks.
    pub outside_blocks: u64,
    pub largest_activation: u64,
    pub batch: Option<u64>,
    pub length: Option<u64>,
    pub swell: Option<Swell>,
    /// What is live and what is to come.
    pub shares: Vec<Share>,
}

impl Forecast {
    /// `read` gives the text of a source file.
    pub fn of(
        device: &DeviceSnapshot,
        sorted: &Sorted,
        setup: &Setup,
        facts: &Facts,
        read: &dyn Fn(&str) -> Option<String>,
    ) -> Option<Forecast> {
        let request = sorted.request?;
        let has_a_graph =
            sorted.items.iter().any(|item| item.is_pinned && (item.role != Role::Weights || item.is_cast));
        let is_in_training = setup.is_in_training();
        let is_trained = |layer: usize| setup.model.layers[layer].weights.iter().any(|weight| weight.is_trainable);
        let keeps_a_graph = matches!(request.stack.maker, Maker::Backward | Maker::Optimiser)
            || has_a_graph
            || facts.will_have_a_graph
            || (is_in_training && request.layer.is_some_and(is_trained));
        let is_training = keeps_a_graph || is_in_training;
        let step = position::step(device, sorted, &request, is_training, facts);
        let state = State::of(device, sorted, setup, facts, step.phase, is_training);
        let blocks = Blocks::of(device, sorted);
        let ahead = Ahead::of(sorted, &blocks, &setup.optimisers, keeps_a_graph);
        let kept = |is_wanted: &dyn Fn(&Item) -> bool| {
            ahead.kept.iter().filter(|item| is_wanted(item)).map(|item| item.bytes).fold(0, u64::saturating_add)
        };
        let buffers = Buffers::of(sorted);
        let load = Load {
            buffers: buffers.map_or(0, |buffers| buffers.whole),
            casts: kept(&|item| item.is_cast),
            activations: kept(&|item| item.role == Role::Activations),
            scores: kept(&|item| item.role == Role::AttentionScores),
            cache: kept(&|item| item.role == Role::KvCache),
            working: ahead.working,
            ..state.load
        };
        let is_in_a_block = |item: &Item| item.layer.is_some_and(|layer| sorted.parts.model.block_of(layer).is_some());
        let activations =
            sorted.items.iter().chain([&request]).filter(|it| it.is_of_the_batch() && it.role != Role::Logits);
        let mut forecast = Forecast {
            load,
            stacked: blocks.stacked(),
            buffers,
            unseen: None,
            guess: 1.0,
            likely_activations: 0,
            likely_logits: 0,
            likely_cache: 0,
            has_batch_norm: setup.model.layers.iter().any(|it| it.is_training && it.class.contains("BatchNorm")),
            is_guess_informed: false,
            is_training,
            keeps_a_graph,
            is_checkpointed: facts.is_checkpointed,
            outside_blocks: kept(&|item| item.role == Role::Activations && !is_in_a_block(item)),
            largest_activation: activations.map(|item| item.bytes).max().unwrap_or(0),
            batch: facts.batch.or_else(|| input::batch(device, sorted)),
            length: input::length(sorted),
            swell: Swell::of(device, &request),
            shares: Vec::new(),
            step,
            state,
        };
        let seen_logits = forecast.add_logits(device, sorted, &blocks, facts);
        let has_fitted = is_training && forecast.recall(device, sorted, seen_logits);
        forecast.generate(sorted, facts);
        if forecast.is_checkpointed && is_training {
            let made_again = sorted.bytes(|item| item.stack.maker == Maker::Backward && item.is_of_the_batch());
            forecast.load.working = forecast.load.working.max(forecast.recomputing()[0].saturating_sub(made_again));
        }
        forecast.look_beyond(&Seen { device, sorted, setup, facts, blocks: &blocks, ahead: &ahead, has_fitted }, read);
        // A tensor of a forward pass gets a gradient of its own size, while all that came before it is still there.
        let has_a_gradient = keeps_a_graph
            && setup.is_grad_enabled
            && forecast.step.phase == Phase::Forward
            && request.role == Role::Activations;
        let is_certain = has_a_gradient && !forecast.is_checkpointed && !setup.optimisers.is_empty();
        let wanted = request.bytes.saturating_mul(1 + u64::from(is_certain && forecast.unseen.is_some()));
        forecast.cover(device.in_use().saturating_add(wanted), &request);
        forecast.shares = forecast.tabulate(device, sorted, &ahead);
        Some(forecast)
    }

    pub fn need(&self) -> u64 {
        self.load.peak()
    }

    /// The least and the most that a checkpointed block holds when it runs again, from all that it allocates. Frozen
    /// layers save no input, so more of that is temporary.
    pub fn recomputing(&self) -> [u64; 2] {
        let shares = if self.load.is_frozen() { [0.4, 0.5] } else { [0.5, 1.0] };
        shares.map(|share| scaled(self.stacked.work, share))
    }

    /// Returns how much of those that have been seen a finished forward pass keeps.
    fn add_logits(&mut self, device: &DeviceSnapshot, sorted: &Sorted, blocks: &Blocks, facts: &Facts) -> u64 {
        let seen = logits::largest_seen(device, sorted).map_or(0, |shape| shape.bytes());
        let wanted = sorted.request.filter(|request| request.role == Role::Logits).map_or(0, |request| request.bytes);
        let is_unseen = facts.has_fused_loss || facts.final_length.is_some();
        let loss = logits::Loss::of(device, sorted, self.state.is_under_autocast());
        let expected = if is_unseen {
            Default::default()
        } else {
            logits::expected(device, sorted, blocks, loss, self.is_training)
        };
        let copies = if self.is_training { scaled(seen, loss.copies()) } else { 0 };
        self.load.logits = sorted.bytes_of(Role::Logits).saturating_add(wanted).max(expected.certain).max(copies);
        self.likely_logits = self.load.logits.max(if seen > 0 { 0 } else { expected.likely });
        scaled(seen, loss.saved_copies())
    }

    /// Where a forward pass has finished, this one keeps as much, scaled by its input. Returns whether one has.
    fn recall(&mut self, device: &DeviceSnapshot, sorted: &Sorted, logits: u64) -> bool {
        let (pass, load) = (device.passes.largest(), &mut self.load);
        let of_the_job = |item: &Item| matches!(item.stack.maker, Maker::Model | Maker::Job);
        let lasting = sorted.bytes(|item| of_the_job(item) && !item.is_of_the_batch() && !item.is_cast);
        let is_ahead = self.step.phase == Phase::Forward;
        let ratio = self.swell.filter(|_| is_ahead).map_or(1.0, |swell| swell.ratio());
        // Most of autocast's casts have gone by the end of the backward pass.
        let has_casts = load.casts > 0 || self.state.is_under_autocast();
        load.casts =
            load.casts.max(if has_casts && !is_ahead { load.gradients.min(self.state.in_float32) / 2 } else { 0 });
        let kept = (pass.model + pass.job).saturating_sub(lasting + load.casts);
        let kept = scaled(kept, ratio).saturating_sub(logits.max(load.logits / logits::COPIES_IN_TRAINING));
        load.activations = load.activations.max(kept.saturating_sub(load.scores + load.cache));
        let root = sorted.parts.model.calls.first().map(|call| sorted.parts.model.span(call.layer));
        let is_known =
            |module| sorted.parts.layer_at(module).is_some_and(|it| root.iter().all(|root| root.contains(&it)));
        let ran_before = |trail: &&Trail| trail.latest.backward_calls < device.clock.backward_calls;
        device.clock.backward_calls > 0
            && (root.is_none() || device.trails.values().filter(ran_before).any(|trail| is_known(trail.module)))
    }

    /// The cache grows with each token, up to the length at which the text is cut off.
    fn generate(&mut self, sorted: &Sorted, facts: &Facts) {
        let caches =
            sorted.items.iter().chain(&sorted.request).filter(|item| item.role == Role::KvCache && !item.is_buffer);
        let lengths = caches.filter_map(|item| item.shape.filter(|shape| shape.sizes().count() == 4)?.sizes().nth(2));
        if let Some((now, last)) = lengths.max().filter(|&now| now > 0).zip(facts.final_length) {
            self.load.cache_to_come = scaled(self.load.cache, last.saturating_sub(now) as f64 / now as f64);
            self.length = Some(now);
        } else if let Some(tokens) = facts.batch.zip(facts.final_length).map(|(batch, last)| batch.saturating_mul(last))
        {
            self.likely_cache = sorted.parts.model.cache_of_a_token().saturating_mul(tokens);
        }
    }

    /// The step needs no less than the moment of the failure did.
    fn cover(&mut self, at_failure: u64, request: &Item) {
        for _ in 0..2 {
            let (missing, load) = (at_failure.saturating_sub(self.load.peak()), &mut self.load);
            let is_forward_highest = Load { gradients: 0, update: 0, ..*load }.peak() + load.gradients >= load.peak();
            let part = match request.role {
                Role::Weights if self.step.phase == Phase::Loading => &mut load.weights,
                Role::Other => &mut load.data,
                _ if request.stack.maker == Maker::Optimiser => &mut load.update,
                _ if request.is_of_the_batch() && is_forward_highest => &mut load.activations,
                _ => &mut load.workspace,
            };
            *part = part.saturating_add(missing);
        }
        let missing = at_failure.saturating_sub(self.load.peak());
        self.load.workspace = self.load.workspace.saturating_add(missing);
    }

    fn tabulate(&self, device: &DeviceSnapshot, sorted: &Sorted, ahead: &Ahead) -> Vec<Share> {
        let (load, mut tally) = (&self.load, sorted.tally());
        let mut listed = 0u64;
        for item in ahead.kept.iter().filter(|item| matches!(item.role, Role::Activations | Role::AttentionScores)) {
            sorted.with_part(item, |part| tally.foresee(item.role, part, item.shape, item.bytes));
            listed = listed.saturating_add(item.bytes);
        }
        let logits = logits::largest_seen(device, sorted);
        let rows = [
            (Role::Weights, None, load.weights.saturating_add(load.casts)),
            (Role::Gradients, None, load.gradients),
            (Role::Optimiser, None, load.optimiser),
            (Role::Logits, logits, load.logits),
            (Role::KvCache, None, load.cache.saturating_add(load.cache_to_come)),
            (Role::Other, None, load.data),
        ];
        rows.into_iter().for_each(|(role, shape, bytes)| tally.foresee(role, None, shape, bytes));
        self.buffers.inspect(|buffers| tally.foresee(buffers.role, None, None, buffers.whole));
        if self.step.phase == Phase::Forward {
            let rest = load.activations.saturating_add(load.scores).saturating_sub(listed);
            tally.foresee(Role::Activations, None, None, rest);
        }
        tally.shares()
    }
}
