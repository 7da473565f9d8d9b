//! What the rules share.

use std::ops::Range;

/// Stands between arguments, so that the rules for a command in a string serve for a real one too.
pub const NEXT_ARGUMENT: char = '\0';

pub type Hidden = Vec<Range<usize>>;

/// Each run of such characters, with the place where it starts.
pub fn runs(text: &str, is_inside: impl Fn(char) -> bool) -> impl Iterator<Item = (usize, &str)> {
    let runs = text.split(move |character| !is_inside(character)).filter(|run| !run.is_empty());
    runs.map(|run| (run.as_ptr().addr() - text.as_ptr().addr(), run))
}
