//! What memory is for, and which part of the model has it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// docs/steps.md gives the evidence for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Weights,
    Gradients,
    Optimiser,
    /// The copy of the gradients that DDP sends.
    Buckets,
    Activations,
    AttentionScores,
    Logits,
    KvCache,
    Workspace,
    /// Data and whatever else, or a role that a later release tells apart.
    #[default]
    #[serde(other)]
    Other,
}

impl Role {
    pub const ALL: [Role; 10] = [
        Role::Weights,
        Role::Gradients,
        Role::Optimiser,
        Role::Buckets,
        Role::Activations,
        Role::AttentionScores,
        Role::Logits,
        Role::KvCache,
        Role::Workspace,
        Role::Other,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Role::Weights => "weights",
            Role::Gradients => "gradients",
            Role::Optimiser => "optimiser state",
            Role::Buckets => "DDP's buckets",
            Role::Activations => "activations",
            Role::AttentionScores => "attention scores",
            Role::Logits => "logits",
            Role::KvCache => "KV cache",
            Role::Workspace => "workspace",
            Role::Other => "data and other tensors",
        }
    }
}

/// The memory of one role in one part of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub role: Role,
    /// Such as `model.layers[*].mlp`, or the class `LlamaMLP` where no name is known. Only activations and attention scores
    /// have one.
    pub part: Option<String>,
    pub bytes: u64,
    /// The dtype and shape that take most of it, such as `bfloat16[4, 2048, 14336]`. For the model's state, the dtype alone.
    pub tensor: Option<String>,
    /// What the step that failed had yet to add.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub to_come_bytes: u64,
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

impl Share {
    /// `activations in LlamaMLP`
    pub fn name(&self) -> String {
        self.role.words().to_owned() + &self.part.as_ref().map_or(String::new(), |part| format!(" in {part}"))
    }

    /// The shares, or none where they would say nothing, as in a program that has no model.
    pub fn if_telling(shares: &[Share]) -> &[Share] {
        if shares.iter().all(|share| matches!(share.role, Role::Other | Role::Workspace)) { &[] } else { shares }
    }
}
