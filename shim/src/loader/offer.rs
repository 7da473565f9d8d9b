//! How `cuGetProcAddress` is asked for a hook.

use std::ffi::c_int;
use std::ops::Range;

pub struct Offer {
    pub name: &'static str,
    pub versions: Range<c_int>,
    /// `None` where the function has one form for both kinds of default stream.
    pub per_thread: Option<bool>,
}

pub const fn offer(name: &'static str, versions: Range<c_int>) -> Offer {
    Offer { name, versions, per_thread: None }
}

impl Offer {
    pub const fn legacy_stream(self) -> Offer {
        Offer { per_thread: Some(false), ..self }
    }

    pub const fn per_thread_stream(self) -> Offer {
        Offer { per_thread: Some(true), ..self }
    }
}
