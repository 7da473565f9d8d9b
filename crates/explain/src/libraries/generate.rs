//! Text generation in transformers.

use super::job::Job;
use super::lever::Lever;
use super::library::{Answer, Facts, Library, reading, says};

const FILE: &str = "/transformers/generation/utils.py";

pub const LIBRARY: Library = Library {
    is_in_use: |job| job.is_under(FILE),
    readings: &[
        reading("generate.batch_size", FILE, "batch_size"),
        reading("input_ids_length", FILE, "input_ids_length"),
        reading("generate.max_length", FILE, "generation_config.max_length"),
        reading("num_return_sequences", FILE, "generation_config.num_return_sequences"),
        reading("cache_implementation", FILE, "generation_config.cache_implementation"),
        reading("sliding_window", FILE, "self.config.sliding_window"),
    ],
    facts,
    words,
    ..Library::PLAIN
};

fn facts(job: &Job, facts: &mut Facts) {
    let settings = job.settings;
    facts.batch = settings.count("generate.batch_size");
    facts.prompt_length = settings.count("input_ids_length");
    // A layer with a window keeps no more than that.
    let window = settings.count("sliding_window").unwrap_or(u64::MAX);
    facts.final_length = settings.count("generate.max_length").map(|length| length.min(window));
}

fn words(job: &Job, lever: Lever) -> Answer {
    let is_plain = matches!(job.settings.text("cache_implementation"), None | Some("dynamic"));
    match lever {
        Lever::Batch { cut, .. } if job.settings.count("num_return_sequences") > Some(1) => {
            says(format!("divide the batch of prompts, or num_return_sequences, by {}", cut.parts))
        }
        Lever::Batch { cut, .. } => says(format!("call generate() on a smaller batch of {}", cut.words())),
        Lever::NewTokens { to, .. } => says(format!("set max_new_tokens={to}")),
        Lever::OffloadCache if is_plain => says("set cache_implementation=\"offloaded\""),
        _ => Answer::Pass,
    }
}
