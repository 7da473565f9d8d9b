//! The step's input: its batch, its length, and how it compares with those that have fitted.

use std::collections::BTreeMap;

use whyoom_report::Role;
use whyoom_track::frames::Maker;
use whyoom_track::ledger::{DeviceSnapshot, Record, Trail};
use whyoom_track::shape::Shape;

use crate::roles::{Item, Sorted};

/// This step's tensors are larger than the same lines have ever made.
#[derive(Clone, Copy, Debug)]
pub struct Swell {
    /// The first such tensor of the step, and the largest that its line had made before.
    pub now: Shape,
    pub before: Shape,
    /// How often that line had run.
    pub earlier_visits: u64,
}

impl Swell {
    /// `None` unless most of what the step has in hand is that much larger.
    pub fn of(device: &DeviceSnapshot, request: &Item) -> Option<Swell> {
        let recurs = |it: &&Trail| it.visits > 1 && matches!(it.stack.maker, Maker::Model | Maker::Job);
        let in_hand = || device.trails.values().filter(recurs).filter(|trail| trail.live_bytes > 0);
        let of_trail = |trail: &Trail| {
            let swell = Swell::between(trail.former, trail.record.shape?, trail.visits - 1);
            swell
                .filter(|_| trail.record.visit == trail.visits)
                .map(|it| (trail.latest.allocations, it, trail.live_bytes))
        };
        let same_line = device.trails.values().filter(|trail| trail.stack.python == request.stack.python);
        let largest =
            same_line.max_by_key(|trail| trail.record.bytes).filter(|_| request.stack.maker != Maker::Backward);
        let of_request = largest.and_then(|trail| Swell::between(trail.record, request.shape?, trail.visits));
        let mut swells: Vec<(u64, Swell, u64)> = in_hand().filter_map(of_trail).collect();
        swells.extend(of_request.map(|swell| (u64::MAX, swell, request.bytes)));
        let all = in_hand().map(|trail| trail.live_bytes).sum::<u64>().saturating_add(request.bytes);
        // From the most swollen down, to the middle of the memory.
        swells.sort_by(|a, b| b.1.ratio().total_cmp(&a.1.ratio()));
        let mut passed = 0u64;
        let (_, middle, _) = *swells.iter().find(|(.., bytes)| {
            passed = passed.saturating_add(*bytes);
            passed > all / 2
        })?;
        // Attention's scores go with the square of the input.
        let explains = |swell: &Swell| (middle.ratio().sqrt() * 0.99..=middle.ratio() * 1.01).contains(&swell.ratio());
        swells.into_iter().filter(|(_, swell, _)| explains(swell)).min_by_key(|&(time, ..)| time).map(|it| it.1)
    }

    fn between(before: Record, now: Shape, earlier_visits: u64) -> Option<Swell> {
        Some(Swell { now, before: before.shape?, earlier_visits })
            .filter(|it| it.before.bytes() > 0 && it.ratio() > 1.0)
    }

    pub fn ratio(&self) -> f64 {
        self.now.bytes() as f64 / self.before.bytes() as f64
    }

    /// The one dimension that differs, with its size now and before.
    pub fn dimension(&self) -> Option<(usize, u64, u64)> {
        let mut changed =
            self.now.sizes().zip(self.before.sizes()).enumerate().filter(|(_, (now, before))| now != before);
        let is_same_rank = self.now.sizes().count() == self.before.sizes().count();
        let (index, (now, before)) = changed.next().filter(|_| is_same_rank && changed.next().is_none())?;
        Some((index, now, before))
    }
}

/// The first dimension of the model's input. Once the model has returned, that of most of the tensors that it made.
pub fn batch(device: &DeviceSnapshot, sorted: &Sorted) -> Option<u64> {
    let model = sorted.parts.model;
    (!model.layers.iter().any(|layer| layer.is_sequence_first)).then_some(())?;
    if let Some(call) = model.calls.first() {
        return call.input?.sizes().next();
    }
    let mut votes = BTreeMap::<u64, usize>::new();
    // Whatever its `batch_first`, a recurrent layer's own tensors have the layers or the time first.
    let voters =
        device.trails.values().filter(|it| it.module != 0 && !it.stack.passes_through("/torch/nn/modules/rnn.py"));
    let logits = sorted.request.filter(|request| request.role == Role::Logits).and_then(|request| request.shape);
    let shapes = voters.filter_map(|trail| trail.record.shape).chain(logits);
    shapes
        .filter(|it| it.sizes().count() > 2)
        .filter_map(|it| it.sizes().next())
        .for_each(|it| *votes.entry(it).or_default() += 1);
    let all: usize = votes.values().sum();
    votes.into_iter().find(|&(_, count)| 2 * count > all).map(|(size, _)| size)
}

/// The batch of a recurrence is that of its cell. Its length is the other of the first two dimensions of the model's input.
pub fn batch_and_turns(sorted: &Sorted) -> Option<(u64, u64)> {
    let calls = &sorted.parts.model.calls;
    let (whole, cell) = (calls.first()?.input?, calls.last()?.input?);
    // A layer that gets the whole length at each turn is one that the model shares among its depths.
    let batch =
        cell.sizes().next().filter(|_| cell.sizes().count() < 3 || !cell.sizes().take(2).eq(whole.sizes().take(2)))?;
    match whole.sizes().take(2).collect::<Vec<u64>>()[..] {
        [first, turns] | [turns, first] if first == batch && calls.len() > 1 => Some((batch, turns)),
        _ => None,
    }
}

/// The tokens in each row of the model's input.
pub fn length(sorted: &Sorted) -> Option<u64> {
    let input = sorted.parts.model.calls.first()?.input.filter(|input| input.dtype().starts_with("int"))?;
    input.sizes().nth(1).filter(|_| input.sizes().count() == 2)
}
