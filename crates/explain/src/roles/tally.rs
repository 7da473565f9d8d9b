//! Adds memory up by role and by part of the model.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whyoom_report::{Role, Share, words};
use whyoom_track::role::is_wrapper;
use whyoom_track::shape::Shape;
use whyoom_track::stack::Stack;

/// The parts of one role beyond this stand together, as memory with no part.
const MOST_SHARES: usize = 64;

#[derive(Default)]
struct Row {
    bytes: u64,
    foreseen: u64,
    tensors: BTreeMap<(&'static str, Vec<u64>), u64>,
}

#[derive(Default)]
pub struct Tally(BTreeMap<(Role, Option<String>), Row>);

impl Tally {
    pub fn add(&mut self, role: Role, part: Option<&str>, shape: Option<Shape>, bytes: u64) {
        if bytes > 0 {
            self.row(role, part, shape, bytes).bytes += bytes;
        }
    }

    /// Adds to what the role will come to, which includes what it has already.
    pub fn foresee(&mut self, role: Role, part: Option<&str>, shape: Option<Shape>, bytes: u64) {
        if bytes > 0 {
            let row = self.row(role, part, shape, bytes);
            row.foreseen = row.foreseen.saturating_add(bytes);
        }
    }

    fn row(&mut self, role: Role, part: Option<&str>, shape: Option<Shape>, bytes: u64) -> &mut Row {
        let part = part.filter(|_| matches!(role, Role::Activations | Role::AttentionScores));
        let key = (role, part.map(String::from));
        let has_room = self.0.len() < MOST_SHARES || self.0.contains_key(&key);
        let row = self.0.entry(if has_room { key } else { (role, None) }).or_default();
        if let Some(shape) = shape.filter(|_| role != Role::Workspace) {
            let sizes = if is_state(role) { Vec::new() } else { shape.sizes().collect() };
            let total = row.tensors.entry((shape.dtype(), sizes)).or_default();
            *total = total.saturating_add(bytes);
        }
        row
    }

    /// Largest first, with what is to come.
    pub fn shares(self) -> Vec<Share> {
        let share = |((role, part), row): ((Role, Option<String>), Row)| {
            let typical = row.tensors.into_iter().max_by_key(|&(_, bytes)| bytes);
            let tensor = typical.and_then(|((dtype, sizes), _)| match is_state(role) {
                true => Some(dtype.into()),
                false => words::tensor(Some(dtype), Some(&sizes)),
            });
            Share { role, part, bytes: row.bytes, tensor, to_come_bytes: row.foreseen.saturating_sub(row.bytes) }
        };
        let mut shares: Vec<Share> = self.0.into_iter().map(share).collect();
        shares.sort_by_key(|share| Reverse(share.bytes.saturating_add(share.to_come_bytes)));
        shares
    }
}

/// It has the shapes of the model's weights, of which no one is typical.
fn is_state(role: Role) -> bool {
    matches!(role, Role::Weights | Role::Gradients | Role::Optimiser | Role::Buckets)
}

/// The class of the innermost module that is more than one of PyTorch's layers. Python names it from 3.11 on.
pub fn class_on(stack: &Stack) -> Option<&str> {
    let mut codes = stack.python.iter().map(|frame| &frame.code).filter(|code| !is_wrapper(code));
    // A decorator's inner function may be called `forward` too.
    codes.find_map(|code| code.function.strip_suffix(".forward")?.rsplit('.').next().filter(|&name| name != "<locals>"))
}
