//! A stack as profilers take it: a function, a file and a line for each frame.

use whyoom_report::words::printable;
use whyoom_report::{Frame, Report, StackId};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: String,
    pub file: String,
    /// 0 where it is not known.
    pub line: u32,
}

impl Call {
    /// For what is no frame, such as an op.
    pub fn named(name: &str) -> Call {
        Call { function: printable(name).into(), file: String::new(), line: 0 }
    }

    pub fn of(frame: &Frame) -> Call {
        let module = frame.module.as_deref().unwrap_or_default();
        let address = || format!("{}+{:#x}", module.rsplit('/').next().unwrap_or(module), frame.offset.unwrap_or(0));
        Call {
            function: printable(&frame.function.clone().unwrap_or_else(address)).into(),
            file: printable(frame.file.as_deref().unwrap_or(module)).into(),
            line: frame.line.unwrap_or(0),
        }
    }
}

/// Innermost first: the op, and the Python frames. The native ones under those may be another allocation's, so they are
/// given only where there is no Python.
pub fn of_stack(report: &Report, stack: StackId) -> impl Iterator<Item = Call> {
    let stack = &report.stacks[stack];
    let frames = if stack.python.is_empty() { &stack.native } else { &stack.python };
    stack.op.as_deref().map(Call::named).into_iter().chain(frames.iter().map(|&frame| Call::of(&report.frames[frame])))
}
