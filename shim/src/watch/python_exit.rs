//! Learns how Python ends, in one of its first exit handlers: the exception is still known then, and no destructor has had
//! the chance to hang.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_explain::holder::Object;

use super::parts;
use crate::base::guard;
use crate::python::{Api, Finder, Gil, flag};

static IS_WATCHED: AtomicBool = AtomicBool::new(false);

pub fn watch(python: &Gil) {
    if !IS_WATCHED.swap(true, Relaxed) {
        python.call_at_exit(at_exit);
    }
}

/// From a thread that may not have the GIL. The main thread does it before its next instruction.
pub fn watch_soon(finder: &Finder) {
    extern "C" fn on_main_thread(_: usize) -> c_int {
        guard::protect(|| with_python(watch));
        0
    }
    if !IS_WATCHED.load(Relaxed) {
        Api::call_soon(finder, on_main_thread);
    }
}

fn with_python<T>(work: impl FnOnce(&Gil) -> T) -> Option<T> {
    Some(work(&Gil::of(&Finder::default())?))
}

fn at_exit() {
    let Some(words) = guard::protect(|| with_python(last_words)).flatten().filter(|words| !words.is_empty()) else {
        return;
    };
    parts::parts().for_each(|part| part.on_uncaught_exception(&words));
}

/// The classes and messages of the exception that nothing caught, and of those that were being handled when it was raised.
/// At a prompt the last exception has ended nothing.
fn last_words(python: &Gil) -> String {
    let last = python.global("sys", "last_value").filter(|_| python.global("sys", "ps1").is_none());
    let (mut chain, mut words) = (Vec::from_iter(last), String::new());
    for index in 0..32 {
        let Some(&exception) = chain.get(index) else { break };
        let mut parts: Vec<Object> = Vec::new();
        python.traverse(exception, &mut |part| {
            parts.push(part);
            true
        });
        let messages = parts.iter().flat_map(|&part| python.items(part)).filter_map(|item| python.text(item));
        words.extend(messages.take(8).chain([python.name_of_type(python.type_of(exception))]).map(|text| text + "\n"));
        chain.extend(parts.into_iter().filter(|&part| python.has(part, flag::EXCEPTION)));
    }
    words
}
