//! Learns how Python ends, in one of its first exit handlers: the exception is still known then, and no destructor has had
//! the chance to hang.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_explain::holder::Object;

use crate::cpython::flag;
use crate::cpython::{Api, Gil};
use crate::host::{self, failure};
use crate::stacks::Stacks;
use crate::{holder, watch};

static IS_WATCHED: AtomicBool = AtomicBool::new(false);

const GPU_SIGNS: [&str; 8] = [
    "ResourceExhaustedError",
    "OutOfMemoryError",
    "out of memory",
    "Allocation on device",
    "unable to find an engine",
    "ALLOC_FAILED",
    "Out of memory",
    "RESOURCE_EXHAUSTED: Failed to allocate",
];
/// In small letters. Each library has its own words for a `malloc` that has failed.
const HOST_SIGNS: [&str; 4] = ["memory", "alloc", "resourceexhausted", "bus error"];

pub fn watch(python: &Gil) {
    if !IS_WATCHED.swap(true, Relaxed) {
        python.call_at_exit(at_exit);
    }
}

/// From a thread that may not have the GIL. The main thread does it before its next instruction.
pub fn watch_soon(stacks: &Stacks) {
    extern "C" fn on_main_thread(_: usize) -> c_int {
        watch::protect(|| with_python(watch));
        0
    }
    if !IS_WATCHED.load(Relaxed) {
        Api::call_soon(stacks, on_main_thread);
    }
}

fn with_python<T>(work: impl FnOnce(&Gil) -> T) -> Option<T> {
    Some(work(&Gil::of(watch::stacks().or_else(host::stacks)?)?))
}

fn at_exit() {
    let Some(words) = watch::protect(|| with_python(last_words)).flatten().filter(|words| !words.is_empty()) else {
        return;
    };
    failure::on_uncaught_exception(HOST_SIGNS.iter().any(|sign| words.to_lowercase().contains(sign)));
    if GPU_SIGNS.iter().any(|sign| words.contains(sign)) {
        watch::observe_if_started(holder::on_uncaught_oom);
    }
}

/// The classes and messages of the exception that nothing caught, and of those that were being handled when it was raised.
/// At a prompt the last exception has ended nothing.
fn last_words(python: &Gil) -> String {
    let last = python.global("sys", "last_value").filter(|_| python.global("sys", "ps1").is_none());
    let (mut chain, mut words) = (Vec::from_iter(last), String::new());
    for index in 0..32 {
        let Some(&exception) = chain.get(index) else { break };
        let mut parts: Vec<Object> = Vec::new();
        python.traverse(exception, &mut |part| (parts.push(part), true).1);
        let messages = parts.iter().flat_map(|&part| python.items(part)).filter_map(|item| python.text(item));
        words.extend(messages.take(8).chain([python.name_of_type(python.type_of(exception))]).map(|text| text + "\n"));
        chain.extend(parts.into_iter().filter(|&part| python.has(part, flag::EXCEPTION)));
    }
    words
}
