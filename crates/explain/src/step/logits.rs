//! What the logits will take, which a language model's step may fail long before it makes.

use whyoom_report::Role;
use whyoom_track::ledger::DeviceSnapshot;
use whyoom_track::shape::Shape;
use whyoom_track::stack::Stack;

use super::blocks::Blocks;
use super::load::scaled;
use crate::roles::{Item, Sorted, vocabulary};
use crate::setup::Call;

/// The log-probabilities, their gradient and the gradient of the logits are all there at the start of the backward pass.
pub const COPIES_IN_TRAINING: u64 = 3;
const FLOAT32: u64 = 4;

/// The models of transformers that turn their logits into float32 before the loss.
const CAUSAL: [&str; 2] = ["ForCausalLM", "LMHeadModel"];

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Float32,
    /// The log-probabilities are in 16 bits, and autocast makes a copy of them in float32.
    Autocast,
    /// In the dtype of the logits.
    Plain,
}

impl Loss {
    pub fn of(device: &DeviceSnapshot, sorted: &Sorted, is_under_autocast: bool) -> Loss {
        let model = sorted.parts.model;
        let is_causal = |call: &Call| {
            let has_a_language_model =
                || model.layers[model.span(call.layer)].iter().any(|it| it.name == "language_model");
            call.has_labels
                && (CAUSAL.iter().any(|name| model.layers[call.layer].class.ends_with(name)) || has_a_language_model())
        };
        let logits = || device.trails.values().filter(|trail| trail.stack.purpose.role(None) == Role::Logits);
        if model.calls.iter().any(is_causal) || logits().any(|it| it.stack.passes_through("/transformers/loss/")) {
            Loss::Float32
        } else if is_under_autocast {
            Loss::Autocast
        } else {
            Loss::Plain
        }
    }

    /// Of its largest tensor, at the end of the forward pass.
    pub fn saved_copies(self) -> f64 {
        if self == Loss::Autocast { 1.5 } else { 1.0 }
    }

    /// Of its largest tensor, at the start of the backward pass.
    pub fn copies(self) -> f64 {
        if self == Loss::Autocast { 2.5 } else { COPIES_IN_TRAINING as f64 }
    }
}

/// Whether the loss is more than cross-entropy: a second model gives logits, or the job's own arithmetic has failed on them.
pub fn has_own_loss(sorted: &Sorted, blocks: &Blocks) -> bool {
    let model = sorted.parts.model;
    let is_in_use =
        |&&head: &&usize| blocks.has_run(head) || model.calls.iter().any(|it| model.span(it.layer).contains(&head));
    let is_cross_entropy = |stack: &Stack| stack.python.iter().any(|it| it.code.function.ends_with("cross_entropy"));
    let is_own = |it: Item| it.role == Role::Logits && model.calls.is_empty() && !is_cross_entropy(it.stack);
    sorted.heads.iter().filter(is_in_use).count() > 1 || sorted.request.is_some_and(is_own)
}

/// The largest tensor of logits that the job has made or asked for.
pub fn largest_seen(device: &DeviceSnapshot, sorted: &Sorted) -> Option<Shape> {
    let trails = device.trails.values().filter(|trail| trail.stack.purpose.role(None) == Role::Logits);
    let items = sorted.items.iter().chain(&sorted.request).filter(|item| item.role == Role::Logits);
    trails.filter_map(|trail| trail.record.shape).chain(items.filter_map(|item| item.shape)).max_by_key(Shape::bytes)
}

/// What the logits will come to.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub certain: u64,
    /// With those whose count of rows is a guess, or whose layer is.
    pub likely: u64,
}

/// A row for each label, or else for each token that the embedding was given, with the words of the output layer.
pub fn expected(device: &DeviceSnapshot, sorted: &Sorted, blocks: &Blocks, loss: Loss, is_training: bool) -> Expected {
    let model = sorted.parts.model;
    let Some(call) = model.calls.first() else { return Expected::default() };
    let labels = model.calls.iter().find_map(|call| call.labels);
    let bytes = |head: usize, rows: u64| {
        let element = model.layers[head].weights.first()?.shape;
        let (words, element) = (element.sizes().next()?, element.element_bytes());
        let largest = if loss == Loss::Plain { element } else { FLOAT32 } as f64;
        let bytes = match (is_training, call.has_labels) {
            (true, _) => largest * loss.copies(),
            (false, true) if largest > element as f64 => largest * 2.0 + element as f64,
            (false, true) => largest * 2.0,
            (false, false) if loss == Loss::Autocast => 2.0,
            (false, false) => element as f64,
        };
        Some(scaled(rows.saturating_mul(words), bytes))
    };
    let Some(&head) = sorted.heads.iter().find(|head| model.span(call.layer).contains(head)) else {
        // A net that labels each pixel enlarges its last layer's result to the size of the labels.
        let last = model.span(call.layer).rfind(|&layer| !model.layers[layer].weights.is_empty());
        let pixels = labels.filter(|labels| labels.sizes().count() > 2).map(|labels| labels.elements());
        return Expected {
            certain: 0,
            likely: last.zip(pixels).and_then(|(last, rows)| bytes(last, rows)).unwrap_or(0),
        };
    };
    let embedded = device.trails.values().filter_map(|trail| {
        let layer = sorted.parts.layer_at(trail.module).filter(|&layer| model.layers[layer].is_embedding)?;
        let width = model.layers[layer].weights.first()?.shape.sizes().last()?;
        let tokens = trail.record.shape?.elements().checked_div(width)?;
        Some((vocabulary(model, layer) == vocabulary(model, head), trail.latest.allocations, tokens))
    });
    // The latest, since a decoder's input is embedded after the encoder's. Until then its length is not known.
    let (is_the_heads, _, tokens) = embedded.max().unwrap_or_default();
    let is_certain = labels.is_some() || (is_the_heads && !blocks.has_a_list_to_begin());
    let likely = bytes(head, labels.map_or(tokens, |labels| labels.elements())).unwrap_or(0);
    Expected { certain: if is_certain { likely } else { 0 }, likely }
}
