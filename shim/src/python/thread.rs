//! The calling thread's frames, which cannot change while it reads them.

use super::interpreter::{Interpreter, RawFrame};
use super::layout::field;
use super::trace::Trace;
use crate::base::arch;

const MOST_FRAMES: usize = 10_000;
/// Since 3.11 a frame mostly lies just above its caller's, so those that come next can be fetched before they are known.
const BYTES_AHEAD: [usize; 2] = [384, 448];

#[derive(Clone, Copy)]
pub struct Thread<'a> {
    pub interpreter: &'a Interpreter,
    /// 0 if it has none. As a pointer it keeps this on its thread.
    state: *const u8,
}

impl<'a> Thread<'a> {
    #[inline]
    pub fn own(interpreter: &'a Interpreter) -> Self {
        Thread { interpreter, state: interpreter.this_thread() as *const u8 }
    }

    /// Innermost first.
    pub fn frames(self) -> Vec<RawFrame> {
        let mut frames = Vec::new();
        self.each_frame(|_, raw| {
            frames.push(raw);
            frames.len() < MOST_FRAMES
        });
        frames
    }

    /// Adds words that are equal only where the frames are, for as long as their `codes` live.
    ///
    /// Since 3.11 a frame points at its instruction, which lies inside its code object, so one word tells both.
    /// Free-threaded builds keep the instructions apart from it.
    #[inline(always)]
    pub fn trace(self, trace: &mut Trace) {
        let layout = self.interpreter.layout;
        if layout.code_bytecode.is_some() && layout.code_bytecodes.is_none() {
            trace.extend(self.words_at(layout.frame_instruction));
        } else {
            self.trace_in_full(trace);
        }
    }

    #[inline(never)]
    fn trace_in_full(self, trace: &mut Trace) {
        self.each_frame(|_, [code, offset]| {
            trace.push(code);
            trace.push(offset);
            trace.words().len() < 2 * MOST_FRAMES
        });
    }

    /// The code objects of all the frames, including those that a traceback would not show.
    pub fn codes(self) -> impl Iterator<Item = usize> {
        self.words_at(self.interpreter.layout.frame_code).map(|tagged| tagged & !3)
    }

    /// The offset of the innermost instruction, and the address in the first slot of the frame at `depth`. 0 for none.
    pub fn instruction_and_argument(self, depth: Option<usize>) -> (usize, usize) {
        let (mut instruction, mut last, mut left) = (None, None, depth.unwrap_or(0));
        self.each_frame(|frame, [_, offset]| {
            (instruction, last, left) = (instruction.or(Some(offset)), Some(frame), left.wrapping_sub(1));
            left != usize::MAX
        });
        // SAFETY: every frame has room for a slot, and what is in it is not followed.
        let argument = depth.and(last).map(|frame| unsafe { self.interpreter.layout.local(frame, 0) });
        (instruction.unwrap_or(0), argument.unwrap_or(0))
    }

    #[inline]
    fn each_frame(self, visit: impl FnMut(usize, RawFrame) -> bool) {
        // SAFETY: this is the calling thread's own state, which only it changes.
        unsafe { self.interpreter.each_frame(self.state as usize, visit) }
    }

    /// One word of every frame, at an offset from the layout.
    #[inline(always)]
    fn words_at(self, offset: usize) -> impl Iterator<Item = usize> {
        let back = self.interpreter.layout.frame_back;
        // SAFETY: as above.
        let mut frame = unsafe { self.interpreter.innermost_frame(self.state as usize) };
        let next = move || {
            let this = Some(frame).filter(|&frame| frame != 0)?;
            BYTES_AHEAD.into_iter().for_each(|bytes| arch::prefetch(this.wrapping_sub(bytes)));
            // SAFETY: the frames of the calling thread are live, and have both fields.
            unsafe {
                frame = field(this, back);
                Some(field(this, offset))
            }
        };
        std::iter::from_fn(next).take(MOST_FRAMES)
    }
}
