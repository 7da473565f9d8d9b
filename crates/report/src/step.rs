//! How far a step had got when it failed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// From 1, in training: as the `Trainer` of transformers counts, or else by backward passes.
    pub number: Option<u64>,
    pub phase: Phase,
    /// From 1: the block of the model that was running, of the `layers` in its `list`.
    pub layer: Option<u64>,
    pub layers: Option<u64>,
    pub list: Option<String>,
    /// The class of the module that was running.
    pub module: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// A model was being built, moved or loaded.
    Loading,
    Forward,
    Backward,
    Optimiser,
    #[serde(other)]
    Other,
}

impl Step {
    /// `in step 1, in the forward pass, at layer 7 of 32 in model.layers (LlamaMLP)`. `None` if nothing is known.
    pub fn words(&self) -> Option<String> {
        let phase = match self.phase {
            Phase::Loading => Some("while a model was being built or loaded"),
            Phase::Forward => Some("in the forward pass"),
            Phase::Backward => Some("in the backward pass"),
            Phase::Optimiser => Some("in the optimiser's update"),
            Phase::Other => None,
        };
        let list = self.list.as_ref().map_or(String::new(), |list| format!(" in {list}"));
        let layer = self.layer.zip(self.layers).map(|(layer, layers)| format!("at layer {layer} of {layers}{list}"));
        let number = self.number.map(|number| format!("in step {number}"));
        let parts: Vec<String> = [number, phase.map(String::from), layer].into_iter().flatten().collect();
        let module = self.module.as_ref().map_or(String::new(), |module| format!(" ({module})"));
        (!parts.is_empty()).then(|| parts.join(", ") + &module)
    }
}
