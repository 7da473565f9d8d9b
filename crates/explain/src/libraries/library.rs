//! What a library's file says of it.

use super::job::Job;
use super::lever::Lever;
use crate::setup::Reading;

pub struct Library {
    pub is_in_use: fn(&Job) -> bool,
    pub readings: &'static [Reading],
    /// It may overrule those of the libraries that it is built on.
    pub facts: fn(&Job, &mut Facts),
    pub words: fn(&Job, Lever) -> Answer,
    /// For a library that manages the device's memory itself, so that no lever applies.
    pub own_fix: fn(&Job) -> Option<String>,
}

impl Library {
    /// For the fields in which a library has nothing to say.
    pub const PLAIN: Library =
        Library { is_in_use: |_| true, readings: &[], facts: |_, _| (), words: |_, _| Answer::Pass, own_fix: |_| None };
}

#[derive(PartialEq)]
pub enum Answer {
    /// What the user must do, as a clause that begins in lower case.
    Says(String),
    /// It is on already, or cannot be done in this library.
    Never,
    /// A library further down may know.
    Pass,
}

impl Answer {
    pub fn into_words(self) -> Option<String> {
        if let Answer::Says(words) = self { Some(words) } else { None }
    }
}

pub fn says(words: impl Into<String>) -> Answer {
    Answer::Says(words.into())
}

pub const fn reading(name: &'static str, file: &'static str, path: &'static str) -> Reading {
    Reading { name, file, path }
}

/// What the settings say of the step.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub batch: Option<u64>,
    /// The number of the step that is under way, as the library counts them.
    pub step: Option<u64>,
    pub accumulates: bool,
    pub is_checkpointed: bool,
    pub is_compiled: bool,
    /// It is in a compiled forward pass for training, which saves nothing until it returns.
    pub will_have_a_graph: bool,
    pub is_sharded: bool,
    pub has_fused_loss: bool,
    /// In text generation: the tokens of the prompt, and those at which the text is cut off.
    pub prompt_length: Option<u64>,
    pub final_length: Option<u64>,
    /// A loader quantises the weights, or spreads them over several devices.
    pub changes_what_it_loads: bool,
    /// It keeps gradients, an optimiser's state or a cache in a way of its own.
    pub hides_its_state: bool,
}
