//! Where one build of CPython keeps what is read of it. Numbers are byte offsets in the structure that the name begins
//! with, and `None` is a field that the version does not have.

#[derive(Clone, Copy)]
pub struct Layout {
    /// The `x` of 3.x.
    pub minor: u8,
    pub is_free_threaded: bool,
    pub object_type: usize,
    pub type_name: usize,
    pub type_basic_size: usize,
    pub type_dealloc: usize,
    pub type_flags: usize,
    pub type_traverse: usize,
    pub type_members: usize,
    pub type_base: usize,
    pub type_dict: usize,
    /// The innermost frame, or the `_PyCFrame` that points to it.
    pub thread_frame: usize,
    pub cframe_frame: Option<usize>,
    pub frame_back: usize,
    pub frame_code: usize,
    /// An `int` index up to 3.10, and a pointer into the bytecode after that.
    pub frame_instruction: usize,
    pub frame_owner: Option<usize>,
    pub frame_globals: usize,
    pub frame_locals: usize,
    /// Up to 3.10 a frame object is the frame itself.
    pub frame_object_frame: Option<usize>,
    /// The frame that lies inside a generator. Up to 3.10 it refers to a frame object.
    pub generator_frame: Option<usize>,
    /// Which of the code's copies of its bytecode, one for each thread, is running.
    pub frame_bytecode_index: Option<usize>,
    /// What `tp_basicsize` must be for this layout to be the right one.
    pub code_size: usize,
    pub code_file: usize,
    /// The qualified name where there is one.
    pub code_name: usize,
    /// The tuples that name a frame's slots, in order.
    pub code_variable_names: &'static [usize],
    pub code_first_line: usize,
    pub code_line_table: usize,
    pub code_bytecode: Option<usize>,
    pub code_first_traceable: Option<usize>,
    pub code_bytecodes: Option<usize>,
    pub bytecodes_entries: Option<usize>,
    pub bytes_length: usize,
    pub bytes_data: usize,
    pub string_length: usize,
    pub string_state: usize,
    /// Bit positions in the state.
    pub state_kind: u32,
    pub state_compact: u32,
    pub state_ascii: u32,
    pub string_ascii_data: usize,
    pub string_compact_data: usize,
    pub string_data_pointer: usize,
}

impl Layout {
    /// The object in a frame's slot, or 0. Since 3.14 the low bits are a tag, and both are set in a bare number.
    ///
    /// # Safety
    /// The frame is live, and has that slot.
    pub unsafe fn local(&self, frame: usize, index: usize) -> usize {
        // SAFETY: the caller's promise.
        let slot: usize = unsafe { field(frame, self.frame_locals + index * size_of::<usize>()) };
        if slot & 3 == 3 { 0 } else { slot & !3 }
    }
}

/// # Safety
/// A `T` lies at `offset` in a live structure at `base`.
pub unsafe fn field<T: Copy>(base: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { ((base + offset) as *const T).read() }
}
