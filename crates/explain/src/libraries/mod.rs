//! The libraries on top of PyTorch: what their settings say of a job, and each fix in their own words.
//!
//! Each has its file. Its names were read in the source of the releases that docs/steps.md lists.

mod ddp;
mod deepspeed;
mod diffusers;
mod fsdp;
mod generate;
mod job;
mod lever;
mod library;
mod lightning;
mod pytorch;
mod trainer;
mod transformers;
mod trl;
mod vllm;

use crate::setup::Reading;
use library::{Answer, Library};

pub use job::Job;
pub use lever::{Cut, Lever};
pub use library::Facts;

/// The first that is in use, and that has an answer, gives it. So each comes before those that it is built on.
const ALL: [&Library; 11] = [
    &vllm::LIBRARY,
    &trl::LIBRARY,
    &trainer::LIBRARY,
    &lightning::LIBRARY,
    &deepspeed::LIBRARY,
    &diffusers::LIBRARY,
    &generate::LIBRARY,
    &fsdp::LIBRARY,
    &ddp::LIBRARY,
    &transformers::LIBRARY,
    &pytorch::LIBRARY,
];

pub fn readings() -> impl Iterator<Item = &'static Reading> {
    ALL.into_iter().flat_map(|library| library.readings)
}

/// The libraries that one job uses.
pub struct InUse<'a> {
    pub job: Job<'a>,
    pub facts: Facts,
    libraries: Vec<&'static Library>,
}

impl<'a> InUse<'a> {
    pub fn by(job: Job<'a>) -> InUse<'a> {
        let libraries: Vec<&Library> = ALL.into_iter().filter(|library| (library.is_in_use)(&job)).collect();
        let mut facts = Facts::default();
        libraries.iter().rev().for_each(|library| (library.facts)(&job, &mut facts));
        InUse { job, facts, libraries }
    }

    /// What the user must do, as a clause. `None` where it is on already, or cannot be done.
    pub fn words(&self, lever: Lever) -> Option<String> {
        let mut answers = self.libraries.iter().map(|library| (library.words)(&self.job, lever));
        answers.find(|answer| *answer != Answer::Pass)?.into_words()
    }

    /// The whole fix, from a library that manages the device's memory itself.
    pub fn own_fix(&self) -> Option<String> {
        self.libraries.iter().find_map(|library| (library.own_fix)(&self.job))
    }
}
