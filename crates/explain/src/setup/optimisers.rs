//! An optimiser, and the state that it makes at its first step.

use serde::{Deserialize, Serialize};

use super::layer::Weight;
use super::objects::{Inspector, Value};
use crate::holder::Object;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Optimiser {
    pub class: String,
    /// Those that require a gradient.
    pub weights: Vec<Weight>,
    /// `None` for a class that is not known.
    pub state: Option<State>,
    pub has_stepped: bool,
    /// Its update works on all the weights at once, and so makes a temporary for each.
    pub has_temporaries: bool,
    pub can_fuse: bool,
}

/// What an optimiser keeps for each weight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// This many tensors like the weight.
    Tensors(u64),
    /// This many bytes for each element.
    Bytes(u64),
}

/// PyTorch's optimisers, and the one of DeepSpeed and Apex: the tensors that each always keeps, and the options that add one more.
const KNOWN: [(&str, u64, &[&str]); 14] = [
    ("FusedAdam", 2, &[]),
    ("Adam", 2, &["amsgrad"]),
    ("AdamW", 2, &["amsgrad"]),
    ("NAdam", 2, &[]),
    ("RAdam", 2, &[]),
    ("Adamax", 2, &[]),
    ("Adadelta", 2, &[]),
    ("Rprop", 2, &[]),
    ("Adagrad", 1, &[]),
    ("ASGD", 1, &[]),
    ("Muon", 1, &[]),
    ("RMSprop", 1, &["momentum", "centered"]),
    ("SGD", 0, &["momentum"]),
    ("Adafactor", 0, &["beta1"]),
];

impl Optimiser {
    /// `None` for a wrapper that has no weights of its own.
    pub fn read(inspector: &mut Inspector, object: Object) -> Option<Optimiser> {
        let python = inspector.python;
        let groups: Vec<_> = inspector.members_of(object, "param_groups");
        let groups: Vec<Vec<(String, Object)>> = groups.into_iter().map(|(_, group)| python.members(group)).collect();
        let entry = |group: &[(String, Object)], name: &str| group.iter().find(|it| it.0 == name).map(|it| it.1);
        let first = groups.first()?;
        let option = |name: &str| entry(first, name).map(|value| python.value(value));
        let is_on = |name: &str| option(name).is_some_and(|value| value.is_true());
        let lists = groups.iter().filter_map(|group| entry(group, "params"));
        let weights = lists.flat_map(|list| python.members(list)).filter_map(|(_, it)| Weight::read(inspector, it));
        let weights = weights.filter(|weight| weight.is_trainable).collect();
        let class = python.type_name(object);
        // bitsandbytes names its classes as PyTorch does, and says how wide its state is.
        let bits = python.attribute(object, "args").and_then(|args| inspector.value_of(args, "optim_bits"));
        let state = match bits {
            _ if inspector.value_of(object, "is_paged").is_some_and(|value| value.is_true()) => Some(State::Bytes(0)),
            Some(Value::Number(bits)) => {
                Some(State::Bytes(bits as u64 / 8 * if class.contains("Adam") { 2 } else { 1 }))
            }
            _ => KNOWN.iter().find(|(name, ..)| *name == class).map(|&(_, always, options)| {
                State::Tensors(always + options.iter().filter(|name| is_on(name)).count() as u64)
            }),
        };
        let is_at_once = option("foreach").is_some_and(|it| it != Value::Number(0.0)) && !is_on("fused");
        Some(Optimiser {
            has_temporaries: is_at_once && class != "SGD",
            can_fuse: option("fused").is_some(),
            has_stepped: inspector.value_of(object, "state").is_some_and(|state| state.is_true()),
            class,
            weights,
            state,
        })
    }

    /// What it keeps for one of its weights.
    pub fn state_bytes(&self, weight: &Weight) -> Option<u64> {
        Some(match self.state? {
            State::Tensors(count) => weight.shape.bytes().saturating_mul(count),
            State::Bytes(bytes) => weight.shape.elements().saturating_mul(bytes),
        })
    }
}
