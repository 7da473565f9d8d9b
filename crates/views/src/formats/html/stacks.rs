//! A report's stacks, under the numbers that the log gives them.

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyoom_report::Report;
use whyoom_report::words::{full_place, place};

use super::wrappers::is_wrapper;

#[derive(Default, Serialize)]
pub struct Stacks<'a> {
    stacks: Vec<Stack<'a>>,
    frames: Vec<Frame<'a>>,
}

/// Innermost frame first.
#[derive(Serialize)]
struct Stack<'a> {
    op: Option<&'a str>,
    /// The job's own line.
    location: Option<usize>,
    python: Vec<usize>,
    native: Vec<usize>,
    native_is_sample: bool,
}

#[derive(Serialize)]
struct Frame<'a> {
    place: String,
    full_place: String,
    source: Option<&'a str>,
    /// The flame graph leaves it out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_wrapper: bool,
}

impl<'a> Stacks<'a> {
    /// Frames that read the same become one, so that the flame graph merges the calls of one native line.
    pub fn of(report: &'a Report) -> Self {
        let (mut frames, mut by_text, mut known) = (Vec::new(), FxHashMap::default(), vec![None; report.frames.len()]);
        let mut number = |&id: &usize| {
            *known[id].get_or_insert_with(|| {
                let frame = &report.frames[id];
                *by_text.entry(full_place(frame)).or_insert_with_key(|full_place| {
                    let (full_place, source) = (full_place.clone(), frame.source.as_deref());
                    frames.push(Frame { place: place(Some(frame)), full_place, source, is_wrapper: is_wrapper(frame) });
                    frames.len() - 1
                })
            })
        };
        let is_interpreter = |id: usize| report.frames[id].function.as_ref().is_some_and(|f| f.contains("PyEval_Eval"));
        let stacks = report.stacks.iter().map(|stack| {
            let native = stack.native.iter().take_while(|&&id| stack.python.is_empty() || !is_interpreter(id));
            Stack {
                op: stack.op.as_deref(),
                location: stack.location.as_ref().map(&mut number),
                python: stack.python.iter().map(&mut number).collect(),
                native: native.map(&mut number).collect(),
                native_is_sample: stack.native_is_sample,
            }
        });
        Stacks { stacks: stacks.collect(), frames }
    }
}
