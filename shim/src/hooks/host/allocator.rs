//! Which `malloc` the job has.

use std::sync::OnceLock;

pub struct Malloc {
    pub name: OnceLock<&'static str>,
    pub is_hidden: OnceLock<()>,
}

pub static MALLOC: Malloc = Malloc { name: OnceLock::new(), is_hidden: OnceLock::new() };

pub fn name() -> Option<String> {
    MALLOC.name.get().map(|&name| name.into())
}

pub fn is_hidden() -> bool {
    MALLOC.is_hidden.get().is_some()
}

pub fn note() -> Option<String> {
    let text = "Another `malloc` comes before whyoom's, in the program itself or in LD_PRELOAD, so the heap may not be sampled.";
    is_hidden().then(|| text.into())
}
