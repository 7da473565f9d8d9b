//! Decides whether what has piled up so far is worth a growth report.

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_report::{Growth, StepKind};
use whyoom_track::frames::{Role, is_python_library};
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{DeviceSnapshot, Due, Track};

use super::trend::{self, Kind, Trend};
use crate::holder::{Allowance, Buffer};
use crate::probes::torch::Reader;

/// Growth on a device that is worth a report, unless a bounded buffer accounts for it.
pub struct Warning {
    pub due: Due,
    pub growth: Growth,
    /// Of the chunks that have piled up.
    addresses: FxHashSet<u64>,
}

impl Warning {
    pub fn risen(&self) -> u64 {
        self.growth.to_bytes - self.growth.from_bytes
    }

    /// Only a tensor of PyTorch's tells where its data is, so for other frameworks a buffer's length must do.
    pub fn is_in_buffers(&self, buffers: &[Buffer], is_pytorchs: bool, allowance: &mut Allowance) -> bool {
        let has_the_pile = |buffer: &&Buffer| match is_pytorchs {
            true => buffer.tensors.iter().any(|address| self.addresses.contains(address)),
            false => buffer.has_arrays && 4 * buffer.length >= self.growth.steps,
        };
        allowance.extend(buffers.iter().filter(has_the_pile), self.risen(), self.due.room)
    }
}

/// `is_one_graph` says whether the pinned chunks of a trend hang from one node.
pub fn growth(device: &DeviceSnapshot, due: Due, is_one_graph: impl FnOnce(&Trend) -> bool) -> Option<Warning> {
    let mut trends = trend::find(device);
    trends.retain(|trend| trend.is_rising && trend.track.piled() > 0);
    if !due.is_chosen {
        let (layers, caches) = (most_equal_weights(device), key_value_caches(&trends));
        trends.retain(|trend| !is_set_up(trend, layers) && !caches.contains(&std::ptr::from_ref(trend.track)));
    }
    if !due.is_urgent {
        // A training step that unrolls a recurrence has run no backward pass yet either.
        let largest = trends.iter().filter(|trend| trend.kind == Kind::UnusedGraphs).max_by_key(|trend| trend.bytes);
        let is_unrolling = largest.is_some_and(is_one_graph);
        let is_cache = |trend: &Trend| {
            trend.is_swelling && trend.track.stack.role == Role::Model && !trend.track.stack.ends_in_own_code
        };
        // An evaluation in the middle of training usually keeps its outputs only until it ends.
        let is_small = trends.iter().map(|trend| trend.track.piled()).sum::<u64>() < due.bytes.saturating_mul(4);
        let is_evaluation = |trend: &Trend| {
            (trend.kind, trend.step_kind) == (Kind::Tensors, StepKind::Site) && device.clock.backward_calls > 0
        };
        trends.retain(|trend| !(is_small && is_evaluation(trend)));
        trends.retain(|t| !(t.is_filling || is_cache(t) || (is_unrolling && t.kind == Kind::UnusedGraphs)));
    }
    let piled: u64 = trends.iter().map(|trend| trend.track.piled()).sum();
    let lead = trends.iter().max_by_key(|trend| trend.bytes).filter(|_| piled >= due.bytes)?;
    let in_trends = trend::addresses(&trends);
    let chunks = device.chunks().map(|(address, chunk)| (*address, chunk.bytes, chunk.origin.time));
    let regions = device.unpooled.iter().map(|(at, region)| (at.unwrap_or(0), region.bytes, region.origin.time));
    let from_bytes = (chunks.chain(regions))
        .filter(|(address, _, made)| !in_trends.contains(address) && *made < lead.track.climb.older.time)
        .map(|(_, bytes, _)| bytes)
        .sum();
    let growth = Growth { from_bytes, to_bytes: from_bytes + piled, steps: lead.steps, step_kind: lead.step_kind };
    Some(Warning { due, growth, addresses: in_trends })
}

/// About as many as the model has layers, or a small multiple.
fn most_equal_weights(device: &DeviceSnapshot) -> usize {
    let mut counts: FxHashMap<u64, usize> = FxHashMap::default();
    device
        .chunks()
        .filter(|(_, chunk)| chunk.is_weight)
        .for_each(|(_, it)| *counts.entry(it.tensor_bytes()).or_default() += 1);
    counts.into_values().max().unwrap_or(0)
}

/// Data that is being loaded, or a buffer or two for each layer. A server fills the device so on purpose.
fn is_set_up(trend: &Trend, layers: usize) -> bool {
    let is_for_the_layers = trend.is_idle && !trend.is_swelling && trend.pieces.len() <= 2 * layers;
    trend.framework() == Some(Framework::PyTorch) && (trend.is_filling || is_for_the_layers)
}

/// Tensors that get longer with each token: under a library's `generate`, or at one line in several layers with no training.
fn key_value_caches(trends: &[Trend]) -> FxHashSet<*const Track> {
    let swelling = || trends.iter().filter(|trend| trend.is_swelling && trend.step_kind == StepKind::Site);
    let mut layers = FxHashMap::<_, usize>::default();
    swelling().for_each(|trend| *layers.entry(trend.track.stack.python.first()).or_default() += 1);
    let is_cache = |trend: &&Trend| {
        let stack = &trend.track.stack;
        let mut libraries = stack.python.iter().filter(|frame| is_python_library(&frame.code.file));
        (stack.role == Role::Model && layers[&stack.python.first()] > 1)
            || libraries.any(|frame| frame.code.function.ends_with("generate"))
    };
    swelling().filter(is_cache).map(|trend| std::ptr::from_ref(trend.track)).collect()
}

/// Follows the graph from the node that saved the trend's newest chunk, to see whether it leads to the older ones.
pub fn is_one_graph(device: &DeviceSnapshot, trend: &Trend) -> bool {
    const MOST_NODES: usize = 100_000;
    const ENOUGH: usize = 8;
    let own: FxHashSet<u64> = trend.pieces.iter().map(|piece| piece.address).collect();
    let pinned = device.chunks().filter(|(address, _)| own.contains(address) && device.pinned.contains_key(address));
    let Some((newest, _)) = pinned.max_by_key(|(_, chunk)| chunk.origin.time) else { return false };
    let savers: FxHashSet<_> = own.iter().filter_map(|address| Some(device.pinned.get(address)?.node)).collect();
    let (mut reached, mut visited) = (0, 0);
    Reader::open().descend(device.pinned[newest].node, &mut FxHashSet::default(), |_, node| {
        (reached, visited) = (reached + usize::from(savers.contains(&node)), visited + 1);
        reached < ENOUGH && visited < MOST_NODES
    });
    reached >= ENOUGH
}
