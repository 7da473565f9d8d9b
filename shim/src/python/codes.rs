//! Names and line numbers, copied out of code objects while a frame keeps them alive.

use std::ffi::c_int;
use std::slice;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use whyoom_track::frames::{Code, PythonFrame, fold_recursion};
use whyoom_track::line_table::{self, Format};

use super::interpreter::RawFrame;
use super::layout::{Layout, field};
use super::thread::Thread;

struct Copied {
    code: Arc<Code>,
    /// The line of each instruction that has been seen, by its offset.
    lines: FxHashMap<usize, Option<u32>>,
}

/// The names and lines of code objects, by their addresses.
#[derive(Default)]
pub struct Codes {
    copied: FxHashMap<usize, Copied>,
    /// Those of frames that are not shown, which are in a trace all the same.
    hidden: FxHashSet<usize>,
}

impl Codes {
    pub fn resolve(&mut self, thread: Thread) -> Vec<PythonFrame> {
        let layout = thread.interpreter.layout;
        let resolve = |&[code, offset]: &RawFrame| {
            // SAFETY: the thread is still inside this frame, which keeps the code object and its strings alive.
            let text = |offset| unsafe { string(layout, field(code, offset)) };
            let names = || Arc::new(Code { file: text(layout.code_file), function: text(layout.code_name) });
            let copied =
                self.copied.entry(code).or_insert_with(|| Copied { code: names(), lines: FxHashMap::default() });
            // SAFETY: as above.
            let line = *copied.lines.entry(offset).or_insert_with(|| unsafe { line(layout, code, offset) });
            PythonFrame { code: copied.code.clone(), line }
        };
        let frames = thread.frames().iter().map(resolve).collect();
        self.hidden.extend(thread.codes().filter(|code| !self.copied.contains_key(code)));
        fold_recursion(frames)
    }

    /// Returns whether it was known.
    pub fn forget(&mut self, address: usize) -> bool {
        self.copied.remove(&address).is_some() | self.hidden.remove(&address)
    }
}

/// # Safety
/// `code` is a live code object of this layout.
unsafe fn line(layout: &Layout, code: usize, offset: usize) -> Option<u32> {
    let format = match layout.minor {
        9 => Format::Lnotab,
        10 => Format::Ranges,
        _ => Format::Locations,
    };
    // SAFETY: a code object's line table is a `bytes`, which never changes.
    let (table, first_line) = unsafe {
        let table: usize = field(code, layout.code_line_table);
        let bytes = slice::from_raw_parts((table + layout.bytes_data) as *const u8, field(table, layout.bytes_length));
        (bytes, field::<c_int>(code, layout.code_first_line))
    };
    line_table::line_at(format, table, first_line, offset.try_into().ok()?)
}

/// # Safety
/// `object` is a live `str` of this layout.
pub unsafe fn string(layout: &Layout, object: usize) -> String {
    // SAFETY: the state says where the characters are and how wide, and the length how many.
    unsafe {
        let state: u32 = field(object, layout.string_state);
        let data = match (state >> layout.state_compact & 1, state >> layout.state_ascii & 1) {
            (1, 1) => object + layout.string_ascii_data,
            (1, _) => object + layout.string_compact_data,
            _ => field(object, layout.string_data_pointer),
        };
        let character = |index: usize| match state >> layout.state_kind & 7 {
            1 => field::<u8>(data, index).into(),
            2 => field::<u16>(data, 2 * index).into(),
            4 => field::<u32>(data, 4 * index),
            _ => u32::MAX,
        };
        let indexes = 0..field(object, layout.string_length);
        indexes.map(|index| char::from_u32(character(index)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    }
}
