//! Tells a pile that grows with the job's loop from one that only looks so: a model being built, a forward pass going
//! deeper, optimiser state, longer inputs, a buffer that has levelled off.

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_report::StepKind;
use whyoom_track::frames::Role;
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Climb, DeviceSnapshot, Mark, Origin, Track, TrackId};
use whyoom_track::time::Time;

/// A variable that outlives its step gives one rise, and a prefetched batch two.
const FEWEST_RISES: u64 = 3;
/// Sizes that vary at random set this many records only after millions of steps.
const RECORDS_BEYOND_CHANCE: u64 = 16;
/// No model has this many equal tensors from one line.
const MORE_THAN_LAYERS: u64 = 256;
const MOST_WORKERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Pinned by graphs, while backward passes ran.
    OldGraphs,
    /// Pinned by graphs, while none did.
    UnusedGraphs,
    Tensors,
    /// Outside any framework's pool.
    Regions,
}

/// One chunk, or one region outside the pools.
#[derive(Default)]
pub struct Piece {
    pub address: u64,
    pub bytes: u64,
    tensor_bytes: u64,
    thread: u32,
    made: Time,
    /// A weight that this forward pass or the last one has used.
    is_in_use: bool,
    framework: Option<Framework>,
}

pub struct Trend<'a> {
    pub track: &'a Track,
    pub kind: Kind,
    pub pieces: Vec<Piece>,
    pub bytes: u64,
    pub step_kind: StepKind,
    pub steps: u64,
    pub bytes_per_step: f64,
    /// For each allocation on the device: a measure that trends with different steps share.
    pub bytes_per_allocation: f64,
    pub seconds_per_step: f64,
    /// It keeps a larger tensor at each step, and not one more.
    pub is_swelling: bool,
    pub is_rising: bool,
    /// No model ran while it grew.
    pub is_idle: bool,
    /// It grew as data does that is being loaded, or a model that is being built.
    pub is_filling: bool,
    /// It has too few rises to be a trend on that evidence alone.
    pub is_brief: bool,
}

impl Trend<'_> {
    pub fn framework(&self) -> Option<Framework> {
        self.pieces.first()?.framework
    }

    /// Its framework shows no backward passes, and seldom which tensors are weights.
    pub fn is_unmarked(&self) -> bool {
        self.framework().is_some_and(|framework| framework != Framework::PyTorch)
    }
}

pub fn find(device: &DeviceSnapshot) -> Vec<Trend<'_>> {
    let has_risen = |(_, track): &&(TrackId, Track)| track.climb.last.rises >= 2;
    let mut pieces: FxHashMap<TrackId, Vec<Piece>> =
        device.tracks.iter().filter(has_risen).map(|&(id, _)| (id, Vec::new())).collect();
    let mut add = |origin: &Origin, piece| {
        let list = origin.track.and_then(|id| pieces.get_mut(&id));
        list.map(|list| list.push(Piece { thread: origin.thread, made: origin.time, ..piece }))
    };
    let mut weights = Weights::default();
    for (&pool, snapshot) in &device.pools {
        for &(address, ref chunk) in &snapshot.chunks {
            let (bytes, tensor_bytes, is_weight) = (chunk.bytes, chunk.tensor_bytes(), chunk.is_weight);
            let is_in_use = chunk.was_just_used(&device.clock);
            let framework = pool.framework().or_else(|| chunk.origin.stack.framework());
            add(&chunk.origin, Piece { address, bytes, tensor_bytes, is_in_use, framework, ..Piece::default() });
            if is_weight {
                *weights.0.entry(tensor_bytes).or_default() += 1;
            }
        }
    }
    for (address, region) in &device.unpooled {
        // With its cache off, a framework takes a region for each tensor.
        let framework = region.origin.stack.framework();
        add(
            &region.origin,
            Piece { address: address.unwrap_or(0), bytes: region.bytes, framework, ..Piece::default() },
        );
    }
    let judge = |(id, track)| judge(device, track, pieces.remove(&id)?, &weights);
    device.tracks.iter().map(|(id, track)| (*id, track)).filter_map(judge).collect()
}

/// How many there are of each size.
#[derive(Default)]
struct Weights(FxHashMap<u64, usize>);

impl Weights {
    /// Whether these are weights, or one tensor for each: a gradient, a copy, an average, an optimiser's state.
    fn explain(&self, pieces: &[Piece]) -> bool {
        let mut counts: FxHashMap<u64, usize> = FxHashMap::default();
        pieces.iter().for_each(|piece| *counts.entry(piece.tensor_bytes).or_default() += 1);
        is_mostly(pieces, |piece| {
            self.0.get(&piece.tensor_bytes).is_some_and(|&n| counts[&piece.tensor_bytes] <= 2 * n)
        })
    }
}

/// Whether they are just what several threads have in hand at once.
fn are_one_for_each_thread(pieces: &[Piece]) -> bool {
    let threads: FxHashSet<u32> = pieces.iter().map(|piece| piece.thread).collect();
    threads.len() > 1 && pieces.len() <= (2 * threads.len()).min(MOST_WORKERS)
}

pub fn is_mostly(pieces: &[Piece], test: impl Fn(&Piece) -> bool) -> bool {
    2 * pieces.iter().filter(|piece| test(piece)).count() > pieces.len()
}

pub fn addresses(trends: &[Trend]) -> FxHashSet<u64> {
    trends.iter().flat_map(|trend| &trend.pieces).map(|piece| piece.address).collect()
}

/// Whether backward passes ran between the rises.
fn spans_backward_passes(climb: &Climb) -> bool {
    climb.across_backward + 1 >= FEWEST_RISES.min(climb.last.rises)
}

/// Whether something other than a leak accounts for the climb.
fn is_explained(track: &Track, pieces: &[Piece], weights: &Weights) -> bool {
    let Climb { older, last, .. } = track.climb;
    // A module that is made anew at each step is a new layer too, but one among many that have run before.
    let (new_layers, repeats) = (last.clock.new_layers - older.clock.new_layers, last.clock.work - older.clock.work);
    let is_going_deeper = new_layers >= (last.rises - older.rises).max(repeats / 4);
    let loops_over_weights = repeats == 0 || matches!(track.stack.role, Role::Optimiser | Role::Backward);
    (is_going_deeper && !spans_backward_passes(&track.climb))
        || (loops_over_weights && weights.explain(pieces))
        || pieces.iter().filter(|piece| piece.is_in_use).count() > pieces.len() / 3
        || are_one_for_each_thread(pieces)
}

/// For a climb whose chunks graphs pin. `None` if it is a forward pass that has its backward pass to come.
fn kind_of_graphs(device: &DeviceSnapshot, track: &Track, pieces: &[Piece]) -> Option<Kind> {
    let Climb { first, older, last, across_backward, .. } = track.climb;
    let is_retained = is_mostly(pieces, |piece| device.pinned.get(&piece.address).is_some_and(|pin| pin.is_retained));
    // A validation loop in each epoch: long runs of rises, with long runs of training between them.
    let comes_in_bursts = last.rises >= 4 * (across_backward + 1)
        && last.clock.backward_calls - first.clock.backward_calls >= 4 * across_backward;
    match spans_backward_passes(&track.climb) {
        true if is_retained || !comes_in_bursts => Some(Kind::OldGraphs),
        _ if is_retained || track.unrolled >= last.bytes / 8 => None,
        _ => (comes_in_bursts || last.clock.backward_calls == older.clock.backward_calls).then_some(Kind::UnusedGraphs),
    }
}

fn judge<'a>(
    device: &DeviceSnapshot,
    track: &'a Track,
    mut pieces: Vec<Piece>,
    weights: &Weights,
) -> Option<Trend<'a>> {
    let Climb { first, older, last, longest_gap, has_varied_sizes, .. } = track.climb;
    let is_swelling = last.count < first.count + FEWEST_RISES.min(last.rises) - 1;
    if is_explained(track, &pieces, weights) || (is_swelling && !swells_by_itself(device, track)) {
        return None;
    }
    if is_swelling {
        // For a moment the old one and its replacement are both there.
        pieces.sort_by_key(|piece| piece.made);
        pieces.truncate(last.count as usize);
    }
    let bytes = pieces.iter().map(|piece| piece.bytes).sum();
    let patience = (2 * longest_gap).max((last.clock.allocations - older.clock.allocations) / 4) + 8;
    let is_rising = device.clock.allocations - last.clock.allocations <= patience && bytes >= last.bytes / 4 * 3;
    let kind = match !is_swelling && is_mostly(&pieces, |piece| device.pinned.contains_key(&piece.address)) {
        true => kind_of_graphs(device, track, &pieces)?,
        false if !is_rising => return None,
        false if is_mostly(&pieces, |piece| piece.framework.is_none()) => Kind::Regions,
        false => Kind::Tensors,
    };
    let is_by_backward = kind != Kind::UnusedGraphs && spans_backward_passes(&track.climb);
    let (step_kind, step): (_, fn(&Mark) -> u64) = match is_by_backward {
        true => (StepKind::Backward, |mark| mark.clock.backward_calls),
        false => (StepKind::Site, |mark| mark.visits),
    };
    let from = if step(&older) < step(&last) { older } else { first };
    let (risen, span) = ((last.bytes - from.bytes) as f64, (step(&last) - step(&from)) as f64);
    let is_idle = last.clock.work == older.clock.work;
    let is_plain_loading = last.clock.frees == older.clock.frees && (has_varied_sizes || last.rises < MORE_THAN_LAYERS);
    // TensorFlow and JAX would have run a compiled function, had this been a training loop.
    let is_compiling =
        matches!(pieces.first().and_then(|it| it.framework), Some(Framework::TensorFlow | Framework::Jax));
    let is_building = is_compiling && last.rises < MORE_THAN_LAYERS;
    let is_in_constructor = track.stack.python.iter().any(|frame| frame.code.function.ends_with("__init__"));
    Some(Trend {
        track,
        kind,
        bytes,
        pieces,
        step_kind,
        steps: ((last.bytes as f64 * span / risen).round() as u64).min(step(&last) - step(&first) + 1),
        bytes_per_step: risen / span,
        bytes_per_allocation: risen / (last.clock.allocations - from.clock.allocations) as f64,
        seconds_per_step: (last.time.seconds() - from.time.seconds()).max(0.0) / span,
        is_swelling,
        is_rising,
        is_idle,
        is_filling: is_idle && (is_plain_loading || is_building || is_in_constructor),
        is_brief: last.rises < FEWEST_RISES && kind != Kind::OldGraphs,
    })
    .filter(|trend| !(trend.is_brief && is_idle))
}

/// A concatenation grows alone. Where the inputs get longer, what the layers make grows too.
fn swells_by_itself(device: &DeviceSnapshot, track: &Track) -> bool {
    let Climb { first, last, .. } = track.climb;
    let is_steady = last.rises > FEWEST_RISES && last.rises + 1 >= last.visits && track.records >= last.rises;
    let alongside = || device.tracks.iter().map(|(_, other)| other).filter(|other| 2 * other.records >= last.rises);
    let is_layer =
        |other: &Track| other.stack.role == Role::Model && other.stack.python[0].code.file.contains("/torch/nn/");
    (is_steady || last.rises >= RECORDS_BEYOND_CHANCE)
        && last.bytes > first.bytes + first.bytes / 2
        && !alongside().any(is_layer)
        && alongside().filter(|other| other.climb.last.rises < FEWEST_RISES).count() < 4
}
