//! One line of the answer.

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Good,
    /// Reports will show less.
    Note,
    /// The job will not be watched, or not as it was meant to be.
    Problem,
}

pub struct Row(pub Verdict, pub &'static str, pub String);
