//! The backward op that a thread is running.

use std::ffi::{CStr, c_char};

use whyoom_explain::probes::symbols::demangle;

/// A backward op that is running.
#[derive(Clone, Copy)]
pub struct Op {
    /// The address of the `GraphTask`, which stands for one call of `backward()`.
    pub task: usize,
    /// The node's vtable, which stands for its class.
    pub class: usize,
}

per_thread! {
    pub static RUNNING: Option<Op> = None;
}

pub fn running() -> Option<Op> {
    RUNNING.get()
}

impl Op {
    /// `AddmmBackward0`, from the class's RTTI.
    pub fn name(self) -> Option<String> {
        // SAFETY: in the Itanium ABI the word before a vtable points to the type_info, or is null, and the second word of
        // that points to the name. The class's library is loaded, since one of its objects is running.
        let mangled = unsafe {
            let type_info = (*(self.class as *const *const [*const c_char; 2]).sub(1)).as_ref()?;
            CStr::from_ptr(type_info[1]).to_str().ok()?
        };
        let name = demangle(&format!("_Z{}", mangled.trim_start_matches('*')));
        Some(name.replace("torch::autograd::generated::", "").replace("torch::autograd::", ""))
    }
}
