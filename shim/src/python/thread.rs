//! The calling thread's frames, which cannot change while it reads them.

use super::interpreter::{Interpreter, RawFrame};
use super::layout::{Layout, field};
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
        if self.has_a_word_for_a_frame() {
            trace.extend(self.words_at(self.interpreter.layout.frame_instruction));
        } else {
            self.trace_in_full(trace);
        }
    }

    #[inline(always)]
    fn has_a_word_for_a_frame(self) -> bool {
        let layout = self.interpreter.layout;
        layout.code_bytecode.is_some() && layout.code_bytecodes.is_none()
    }

    /// `None` unless `trace` would add just these words. Otherwise the address in the first slot of the frame at `depth` among
    /// them, or 0 for no depth.
    #[inline(always)]
    pub fn argument_if_at(self, words: &[usize], depth: Option<usize>) -> Option<usize> {
        let layout = self.interpreter.layout;
        if !self.has_a_word_for_a_frame() {
            return self.argument_if_at_in_full(words, depth);
        }
        let (inner, outer) = words.split_at_checked(depth.unwrap_or(0))?;
        // SAFETY: this is the calling thread's own state, which only it changes, and each frame is one of its own.
        let frame = unsafe {
            let frame = pass(self.interpreter.innermost_frame(self.state as usize), inner, layout)?;
            (pass(frame, outer, layout)? == 0).then_some(frame)?
        };
        // SAFETY: every frame has room for a slot, and what is in it is not followed.
        Some(if depth.is_some() && frame != 0 { unsafe { layout.local(frame, 0) } } else { 0 })
    }

    #[inline(never)]
    fn argument_if_at_in_full(self, words: &[usize], depth: Option<usize>) -> Option<usize> {
        let (mut expected, mut is_at, mut argument) = (words.as_chunks().0.iter().enumerate(), true, 0);
        self.each_frame(|frame, raw| {
            let index = expected.next().filter(|&(_, &words)| words == raw).map(|(index, _)| index);
            if index.is_some() && index == depth {
                // SAFETY: as above.
                argument = unsafe { self.interpreter.layout.local(frame, 0) };
            }
            is_at = index.is_some();
            is_at
        });
        (is_at && expected.next().is_none() && words.len().is_multiple_of(2)).then_some(argument)
    }

    /// How many frames of the trace come before the one that has this depth in a traceback, or before the outermost.
    pub fn depth_in_trace(self, shown: usize) -> Option<usize> {
        let (_, frame, depth) = self.shown_frame(shown)?;
        if !self.has_a_word_for_a_frame() {
            return Some(depth);
        }
        self.addresses().position(|other| other == frame)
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
        let Some((instruction, frame, _)) = self.shown_frame(depth.unwrap_or(0)) else { return (0, 0) };
        // SAFETY: every frame has room for a slot, and what is in it is not followed.
        (instruction, depth.map_or(0, |_| unsafe { self.interpreter.layout.local(frame, 0) }))
    }

    /// The offset of the innermost instruction, and then the frame at `depth` or else the outermost, with the depth that it has.
    fn shown_frame(self, depth: usize) -> Option<(usize, usize, usize)> {
        let mut found = None;
        self.each_frame(|frame, [_, offset]| {
            let (instruction, reached) = found.map_or((offset, 0), |(first, _, before)| (first, before + 1));
            found = Some((instruction, frame, reached));
            reached < depth
        });
        found
    }

    #[inline]
    fn each_frame(self, visit: impl FnMut(usize, RawFrame) -> bool) {
        // SAFETY: this is the calling thread's own state, which only it changes.
        unsafe { self.interpreter.each_frame(self.state as usize, visit) }
    }

    /// One word of every frame, at an offset from the layout.
    #[inline(always)]
    fn words_at(self, offset: usize) -> impl Iterator<Item = usize> {
        // SAFETY: the frames of the calling thread are live, and have the field.
        self.addresses().map(move |frame| unsafe { field(frame, offset) })
    }

    /// Of all the frames.
    #[inline(always)]
    fn addresses(self) -> impl Iterator<Item = usize> {
        let back = self.interpreter.layout.frame_back;
        // SAFETY: as in `each_frame`.
        let mut frame = unsafe { self.interpreter.innermost_frame(self.state as usize) };
        let next = move || {
            let this = Some(frame).filter(|&frame| frame != 0)?;
            BYTES_AHEAD.into_iter().for_each(|bytes| arch::prefetch(this.wrapping_sub(bytes)));
            // SAFETY: the frames of the calling thread are live, and have the field.
            frame = unsafe { field(this, back) };
            Some(this)
        };
        std::iter::from_fn(next).take(MOST_FRAMES)
    }
}

/// The frame that follows those which are at these instructions, or 0 for none. `None` if the frames are not at them.
///
/// # Safety
/// `frame` is 0, or a live frame of the calling thread.
#[inline(always)]
unsafe fn pass(mut frame: usize, instructions: &[usize], layout: &Layout) -> Option<usize> {
    let (instruction, back) = (layout.frame_instruction, layout.frame_back);
    for &expected in instructions {
        // SAFETY: the caller's promise, which holds of each frame's caller too.
        unsafe {
            (frame != 0 && field::<usize>(frame, instruction) == expected).then_some(())?;
            frame = field(frame, back);
        }
    }
    Some(frame)
}
