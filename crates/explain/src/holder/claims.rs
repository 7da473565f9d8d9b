//! Gives each chunk to one Python tensor that keeps it alive: as its data, as its gradient, or through its graph.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_track::ledger::{DeviceSnapshot, Node};

use super::deadline::Deadline;
use super::walk::Tree;
use crate::probes::torch::Reader;

/// A class of node that is in the graphs this often is made at every step.
const RECURRING: usize = 8;

struct WithGraph {
    place: usize,
    node: Node,
    is_piled: bool,
    is_in_model: bool,
}

/// Returns the place for each chunk's address, and whether the time sufficed. What is alive claims before what is dead.
pub fn settle(
    tree: &Tree,
    device: &DeviceSnapshot,
    piled: &FxHashSet<u64>,
    deadline: Instant,
) -> (FxHashMap<u64, usize>, bool) {
    let (mut reader, mut deadline) = (Reader::open(), Deadline::new(deadline));
    let mut claims = FxHashMap::default();
    let mut pins: FxHashMap<Node, Vec<u64>> = FxHashMap::default();
    device.pins.iter().for_each(|&(node, address)| pins.entry(node).or_default().push(address));
    let mut claimed_nodes = FxHashSet::default();
    for places in tree.tensors.chunk_by(|&a, &b| tree.places[a].hold == tree.places[b].hold) {
        let mut with_graphs = Vec::new();
        for &place in places.iter().take_while(|_| deadline.allows()) {
            let Some(tensor) = reader.in_python(tree.places[place].object as u64) else { continue };
            let (data, (grad, node)) = (reader.data(tensor), reader.autograd(tensor).unzip());
            for address in data.into_iter().chain(grad.and_then(|grad| reader.data(grad))) {
                claims.entry(address).or_insert(place);
            }
            let is_piled = data.is_some_and(|address| piled.contains(&address));
            let is_in_model = tree.places[place].is_in_model;
            with_graphs.extend(node.flatten().map(|node| WithGraph { place, node, is_piled, is_in_model }));
        }
        if !pins.is_empty() {
            order_by_blame(&mut with_graphs, &mut reader, &mut deadline);
            for WithGraph { place, node, .. } in with_graphs {
                reader.descend(node, &mut claimed_nodes, |_, node| {
                    pins.get(&node)
                        .into_iter()
                        .flatten()
                        .for_each(|&address| _ = claims.entry(address).or_insert(place));
                    deadline.allows()
                });
            }
        }
    }
    (claims, !deadline.has_passed)
}

/// Everything that is computed from a recurrent state reaches its whole history. The state itself outlives the forward
/// pass, and is what that history is made of: earlier steps' versions of its node are there, and of its chunk. Otherwise
/// the oldest goes first, so that each item of a list claims its own step.
fn order_by_blame(tensors: &mut [WithGraph], reader: &mut Reader, deadline: &mut Deadline) {
    const SAMPLE: u32 = 20_000;
    let (mut seen, mut by_class) = (FxHashSet::default(), FxHashMap::<_, BTreeSet<u64>>::default());
    for tensor in tensors.iter() {
        let mut left = SAMPLE;
        reader.descend(tensor.node, &mut seen, |reader, node| {
            by_class.entry(reader.class(node)).or_default().extend(reader.sequence_number(node));
            left -= 1;
            left > 0 && deadline.allows()
        });
        if seen.len() > 5 * SAMPLE as usize {
            break;
        }
    }
    tensors.sort_by_cached_key(|tensor| {
        let (number, alike) = (reader.sequence_number(tensor.node), by_class.get(&reader.class(tensor.node)));
        let has_versions =
            alike.zip(number).is_some_and(|(alike, number)| deadline.allows() && is_periodic(alike, number));
        let recurs = alike.is_some_and(|alike| alike.len() >= RECURRING);
        (tensor.is_in_model, Reverse((has_versions, tensor.is_piled, recurs)), number)
    });
}

/// Whether `numbers` has several below `last`, at even distances from it. Each step makes the same nodes in the same order.
fn is_periodic(numbers: &BTreeSet<u64>, last: u64) -> bool {
    let recurs = |period: u64, times: u64| {
        period
            .checked_mul(times)
            .and_then(|back| last.checked_sub(back))
            .is_some_and(|number| numbers.contains(&number))
    };
    numbers.range(..last).rev().take(256).any(|before| (2..RECURRING as u64).all(|times| recurs(last - before, times)))
}
