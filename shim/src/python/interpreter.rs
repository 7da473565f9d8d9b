//! Finds CPython in the process, checks that its layout is known, and walks a thread's frames.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;

use super::freed_code::watch_code_being_freed;
use super::layout::{Layout, field};
use super::layouts::LAYOUTS;
use crate::loader;

const OWNED_BY_GENERATOR: u8 = 1;
/// This and above are the interpreter's own entry frames, which have no code of the job's.
const OWNED_BY_INTERPRETER: u8 = 3;

pub struct Interpreter {
    pub layout: &'static Layout,
    /// 3.11.0 leaves a frame on its thread's stack while the frame's variables are freed.
    pub shows_only_whole_frames: bool,
    code_type: usize,
    this_thread: extern "C" fn() -> usize,
    is_initialized: extern "C" fn() -> c_int,
}

impl Interpreter {
    /// `None` if there is no Python, and its version as the error if it is not known.
    pub fn find() -> Option<Result<Interpreter, String>> {
        let names = [c"PyGILState_GetThisThreadState", c"Py_IsInitialized", c"Py_GetVersion"];
        let [this_thread, is_initialized, get_version] = loader::defining(|module| {
            let [this_thread, is_initialized, get_version] = names.map(|name| module.symbol(name));
            Some([this_thread?, is_initialized?, get_version?])
        })?;
        // The first definition, since an executable may hold the copy of the type that is in use.
        let code_type = loader::each_module(|module| module.symbol(c"PyCode_Type"))?;
        // SAFETY: these are the functions' signatures in every version, and none needs the GIL.
        let (this_thread, is_initialized, version) = unsafe {
            let version = transmute::<usize, extern "C" fn() -> *const c_char>(get_version)();
            (
                transmute::<usize, extern "C" fn() -> usize>(this_thread),
                transmute::<usize, extern "C" fn() -> c_int>(is_initialized),
                CStr::from_ptr(version).to_string_lossy().split(' ').next().unwrap_or_default().to_owned(),
            )
        };
        let is_right =
            |layout: &&Layout| version.starts_with(&format!("3.{}.", layout.minor)) && fits(layout, code_type);
        let Some(layout) = LAYOUTS.iter().find(is_right) else { return Some(Err(version)) };
        watch_code_being_freed(code_type + layout.type_dealloc);
        let shows_only_whole_frames = !version.starts_with("3.11.0");
        Some(Ok(Interpreter { layout, shows_only_whole_frames, code_type, this_thread, is_initialized }))
    }

    pub fn is_running(&self) -> bool {
        (self.is_initialized)() != 0
    }

    /// 0 if it has no state. At shutdown the main thread frees the others', though they may still be running native code.
    pub fn this_thread(&self) -> usize {
        if self.is_running() { (self.this_thread)() } else { 0 }
    }

    /// 0 if there is none.
    ///
    /// # Safety
    /// As for `each_frame`.
    #[inline]
    pub unsafe fn innermost_frame(&self, thread: usize) -> usize {
        // SAFETY: the caller's promise, and the layout is this version's.
        let follow = |base, offset| if base == 0 { 0 } else { unsafe { field(base, offset) } };
        let frame = follow(thread, self.layout.thread_frame);
        self.layout.cframe_frame.map_or(frame, |offset| follow(frame, offset))
    }

    /// Gives the frames to `visit`, innermost first, until it returns false.
    ///
    /// # Safety
    /// `thread` is 0, or the state of a thread whose frames cannot change meanwhile.
    #[inline]
    pub unsafe fn each_frame(&self, thread: usize, mut visit: impl FnMut(usize, RawFrame) -> bool) {
        // A copy, which the compiler can keep in registers while `visit` writes to memory.
        let layout = &{ *self.layout };
        // SAFETY: the caller's promise, and the layout is this version's.
        unsafe {
            let mut frame = self.innermost_frame(thread);
            while frame != 0 && self.read_frame(layout, frame).is_none_or(|raw| visit(frame, raw)) {
                frame = field(frame, layout.frame_back);
            }
        }
    }

    /// `None` for a frame that `traceback` would not show.
    ///
    /// # Safety
    /// `frame` is on the stack of a thread that stands still.
    #[inline]
    unsafe fn read_frame(&self, layout: &Layout, frame: usize) -> Option<[usize; 2]> {
        // SAFETY: the frame is live, it keeps its code alive, and the code's type is checked before its fields are read.
        unsafe {
            let owner: u8 = layout.frame_owner.map_or(0, |offset| field(frame, offset));
            // Since 3.14 the pointer's low bits are a tag.
            let code = field::<usize>(frame, layout.frame_code) & !3;
            if owner >= OWNED_BY_INTERPRETER || code == 0 || field::<usize>(code, layout.object_type) != self.code_type
            {
                return None;
            }
            let Some((bytecode, first_traceable)) = layout.code_bytecode.zip(layout.code_first_traceable) else {
                let index = field::<c_int>(frame, layout.frame_instruction).max(0) as usize;
                return Some([code, if layout.minor == 9 { index } else { 2 * index }]);
            };
            let bytecode = match (layout.frame_bytecode_index, layout.code_bytecodes, layout.bytecodes_entries) {
                (Some(index), Some(copies), Some(entries)) => {
                    field(field(code, copies), entries + size_of::<usize>() * field::<u32>(frame, index) as usize)
                }
                _ => code + bytecode,
            };
            let offset = field::<usize>(frame, layout.frame_instruction).wrapping_sub(bytecode) as isize;
            let has_started = offset >= 2 * field::<c_int>(code, first_traceable) as isize;
            (has_started || owner == OWNED_BY_GENERATOR).then_some([code, offset.max(0) as usize])
        }
    }
}

/// Tells free-threaded builds from the others, and both from builds whose objects have some other header.
fn fits(layout: &Layout, code_type: usize) -> bool {
    // SAFETY: both offsets are within any version's type object, and the name is followed only if it is in a module.
    unsafe {
        let name: usize = field(code_type, layout.type_name);
        field::<usize>(code_type, layout.type_basic_size) == layout.code_size
            && loader::is_loaded(name)
            && CStr::from_ptr(name as *const c_char) == c"code"
    }
}

/// The address of a code object, and the offset of the instruction that is running in it.
pub type RawFrame = [usize; 2];
