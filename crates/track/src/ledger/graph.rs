//! What autograd pins: the chunks that each live node has saved, until a backward pass lets them go.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::event::Node;
use crate::time::Time;

/// A chunk's address, and when it was made. Under saved-tensor hooks a chunk can end before the node that saved it.
pub type Pin = (u64, Time);

#[derive(Default)]
struct Saved {
    pins: SmallVec<[Pin; 2]>,
    has_run: bool,
}

/// How a chunk is pinned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pinned {
    /// One of the nodes that saved it.
    pub node: Node,
    /// A node pins it that has run in a backward pass with `retain_graph`.
    pub is_retained: bool,
}

#[derive(Default)]
pub struct Graph(FxHashMap<Node, Saved>);

impl Graph {
    /// `is_new` drops what an earlier node at this address has left, should its end have been missed.
    pub fn save(&mut self, node: Node, is_new: bool, pin: Pin) {
        let saved = self.0.entry(node).or_default();
        if is_new {
            *saved = Saved::default();
        }
        saved.pins.push(pin);
    }

    pub fn retain(&mut self, node: Node) {
        self.0.entry(node).and_modify(|saved| saved.has_run = true);
    }

    pub fn release(&mut self, node: Node) {
        self.0.remove(&node);
    }

    pub fn pins(&self) -> impl Iterator<Item = (Pin, Pinned)> {
        self.0.iter().flat_map(|(&node, saved)| {
            saved.pins.iter().map(move |&pin| (pin, Pinned { node, is_retained: saved.has_run }))
        })
    }
}
