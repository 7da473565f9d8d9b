//! The result of one walk: what holds each chunk.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use whyoom_track::ledger::DeviceSnapshot;

use super::python::{Hold, Object, Python};
use super::walk::Tree;
use super::{claims, path};

/// What a search may take.
#[derive(Clone, Copy)]
pub struct SearchLimits {
    pub time: Duration,
    /// `None` where memory is not short.
    pub bytes: Option<usize>,
}

/// How each chunk is held. Unlike a holder's name, this needs no live interpreter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holds {
    /// Every object and graph node was reached in time. Otherwise nothing is called dead.
    pub is_complete: bool,
    /// By the chunk's address.
    pub chunks: FxHashMap<u64, Hold>,
    /// Those that are held only by a forward pass that has not returned yet.
    pub in_model: FxHashSet<u64>,
}

pub struct Survey<'a> {
    python: &'a dyn Python,
    tree: Tree,
    /// From a chunk's address to its tensor's place in the tree.
    claims: FxHashMap<u64, usize>,
    pub holds: Holds,
    pub is_late: bool,
}

impl<'a> Survey<'a> {
    /// `piled` are the chunks that belong to a trend. A quarter of the time is left for writing the path.
    pub fn new(
        python: &'a dyn Python,
        device: &DeviceSnapshot,
        piled: &FxHashSet<u64>,
        budget: SearchLimits,
    ) -> Survey<'a> {
        let (began, time) = (Instant::now(), budget.time);
        let tree = Tree::grow(python, began + time / 2, budget.bytes);
        let is_tree_late = !tree.is_complete && began.elapsed() > time / 2;
        let (claims, is_in_time) = claims::settle(&tree, device, piled, began + time * 3 / 4);
        let places = || claims.iter().map(|(&address, &place)| (address, &tree.places[place]));
        let holds = Holds {
            is_complete: tree.is_complete && is_in_time,
            chunks: places().map(|(address, place)| (address, place.hold)).collect(),
            in_model: places().filter(|(_, place)| place.is_in_model).map(|(address, _)| address).collect(),
        };
        Survey { python, holds, is_late: is_tree_late || !is_in_time, tree, claims }
    }

    /// The objects that are in use, and not just left in a traceback or a cycle.
    pub fn live_objects(&self) -> impl Iterator<Item = Object> {
        self.tree.places.iter().filter(|place| place.hold < Hold::Exception).map(|place| place.object)
    }

    /// The one path that holds most of these chunks, each an address and its bytes.
    pub fn holder(&self, chunks: &[(u64, u64)]) -> Option<String> {
        let claimed = chunks.iter().filter_map(|&(address, bytes)| Some((*self.claims.get(&address)?, bytes)));
        path::heaviest(self.python, &self.tree, claimed, chunks.iter().map(|&(_, bytes)| bytes).sum())
    }
}
