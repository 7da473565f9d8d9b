//! Measures each track whose floor has risen: what it holds, how fast it rises, and what the job did meanwhile.

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_report::StepKind;
use whyoom_track::floor::{Climb, Floor, Mark};
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{DeviceSnapshot, Origin, Track, TrackId};
use whyoom_track::time::Time;

/// No model has this many equal tensors from one line.
const MORE_THAN_LAYERS: u64 = 256;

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
    pub tensor_bytes: u64,
    pub thread: u32,
    made: Time,
    /// A weight that this forward pass or the last one has used.
    pub is_in_use: bool,
    framework: Option<Framework>,
}

pub struct Trend<'a> {
    pub track: &'a Track,
    pub floor: Floor,
    pub kind: Kind,
    /// None for a climb that is over.
    pub pieces: Vec<Piece>,
    /// What the pieces add up to.
    pub bytes: u64,
    pub step_kind: StepKind,
    pub steps: u64,
    pub bytes_per_step: f64,
    /// For each allocation on the device: a measure that trends with different steps share.
    pub bytes_per_allocation: f64,
    pub seconds_per_step: f64,
    /// It keeps a larger tensor at each step, and not one more.
    pub is_swelling: bool,
    /// Its floor is rising, and it still holds most of what it had at its latest rise.
    pub is_rising: bool,
    /// No model ran while it grew.
    pub is_idle: bool,
    /// Graphs pin it, and look like a forward pass that has its backward pass to come.
    pub awaits_backward: bool,
}

/// Every track that has risen twice, whether or not it has an excuse.
pub fn measure(device: &DeviceSnapshot) -> Vec<Trend<'_>> {
    let has_risen = |(_, track): &&(TrackId, Track)| track.climb.last.rises >= 2;
    let mut pieces: FxHashMap<TrackId, Vec<Piece>> =
        device.tracks.iter().filter(has_risen).map(|&(id, _)| (id, Vec::new())).collect();
    let mut add = |origin: &Origin, piece| {
        if let Some(list) = origin.track.and_then(|id| pieces.get_mut(&id)) {
            list.push(Piece { thread: origin.thread, made: origin.time, ..piece });
        }
    };
    for (&pool, snapshot) in &device.pools {
        for &(address, ref chunk) in &snapshot.chunks {
            let (bytes, tensor_bytes, is_in_use) =
                (chunk.bytes, chunk.tensor_bytes(), chunk.was_just_used(&device.clock));
            let framework = pool.framework().or_else(|| chunk.origin.stack.framework());
            add(&chunk.origin, Piece { address, bytes, tensor_bytes, is_in_use, framework, ..Piece::default() });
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
    device.tracks.iter().filter_map(|(id, track)| Some(Trend::of(device, track, pieces.remove(id)?))).collect()
}

impl<'a> Trend<'a> {
    pub fn of(device: &DeviceSnapshot, track: &'a Track, mut pieces: Vec<Piece>) -> Trend<'a> {
        let climb = &track.climb;
        let (Climb { first, older, last, .. }, floor, is_swelling) =
            (*climb, climb.floor(&device.clock), climb.is_swelling());
        if is_swelling {
            // For a moment the old tensor and its replacement are both there.
            pieces.sort_by_key(|piece| piece.made);
            pieces.truncate(last.count as usize);
        }
        let bytes = pieces.iter().map(|piece| piece.bytes).sum();
        let kind = match !is_swelling && is_mostly(&pieces, |piece| device.pinned.contains_key(&piece.address)) {
            true => kind_of_graphs(device, track, &pieces),
            false if is_mostly(&pieces, |piece| piece.framework.is_none()) => Some(Kind::Regions),
            false => Some(Kind::Tensors),
        };
        let (kind, awaits_backward) = (kind.unwrap_or(Kind::UnusedGraphs), kind.is_none());
        let (step_kind, step): (_, fn(&Mark) -> u64) = match kind != Kind::UnusedGraphs && climb.spans_backward_passes()
        {
            true => (StepKind::Backward, |mark| mark.clock.backward_calls),
            false => (StepKind::Site, |mark| mark.visits),
        };
        let from = if step(&older) < step(&last) { older } else { first };
        let (risen, span) = ((last.bytes - from.bytes) as f64, (step(&last) - step(&from)) as f64);
        Trend {
            track,
            floor,
            kind,
            bytes,
            pieces,
            step_kind,
            steps: ((last.bytes as f64 * span / risen).round() as u64).min(step(&last) - step(&first) + 1),
            bytes_per_step: risen / span,
            bytes_per_allocation: risen / (last.clock.allocations - from.clock.allocations) as f64,
            seconds_per_step: (last.time.seconds() - from.time.seconds()).max(0.0) / span,
            is_swelling,
            is_rising: floor.is_rising() && bytes >= last.bytes / 4 * 3,
            is_idle: last.clock.work == older.clock.work,
            awaits_backward,
        }
    }

    pub fn framework(&self) -> Option<Framework> {
        self.pieces.first()?.framework
    }

    /// Whether it grew as data does that is being loaded, or a model that is being built.
    pub fn is_filling(&self) -> bool {
        let Climb { older, last, has_varied_sizes, .. } = self.track.climb;
        let is_plain_loading =
            last.clock.frees == older.clock.frees && (has_varied_sizes || last.rises < MORE_THAN_LAYERS);
        // TensorFlow and JAX would have run a compiled function, had this been a training loop.
        let is_building =
            matches!(self.framework(), Some(Framework::TensorFlow | Framework::Jax)) && last.rises < MORE_THAN_LAYERS;
        let is_in_constructor =
            || self.track.stack.python.iter().any(|frame| frame.code.function.ends_with("__init__"));
        self.is_idle && (is_plain_loading || is_building || is_in_constructor())
    }
}

pub fn is_mostly(pieces: &[Piece], test: impl Fn(&Piece) -> bool) -> bool {
    2 * pieces.iter().filter(|piece| test(piece)).count() > pieces.len()
}

pub fn addresses(trends: &[Trend]) -> FxHashSet<u64> {
    trends.iter().flat_map(|trend| &trend.pieces).map(|piece| piece.address).collect()
}

/// For a climb whose chunks graphs pin. `None` if it is a forward pass that has its backward pass to come.
fn kind_of_graphs(device: &DeviceSnapshot, track: &Track, pieces: &[Piece]) -> Option<Kind> {
    let Climb { first, older, last, across_backward, .. } = track.climb;
    let is_retained = is_mostly(pieces, |piece| device.pinned.get(&piece.address).is_some_and(|pin| pin.is_retained));
    // A validation loop in each epoch: long runs of rises, with long runs of training between them.
    let comes_in_bursts = last.rises >= 4 * (across_backward + 1)
        && last.clock.backward_calls - first.clock.backward_calls >= 4 * across_backward;
    match track.climb.spans_backward_passes() {
        true if is_retained || !comes_in_bursts => Some(Kind::OldGraphs),
        _ if is_retained || track.unrolled >= last.bytes / 8 => None,
        _ => (comes_in_bursts || last.clock.backward_calls == older.clock.backward_calls).then_some(Kind::UnusedGraphs),
    }
}
