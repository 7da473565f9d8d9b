//! A hooked function. Its export, its `dlsym` answer and its `cuGetProcAddress` answer all come from one row.
//!
//! A process can hold several real functions of one name (two CUDA runtimes, WSL's two drivers). Each gets a slot: a
//! copy of the wrapper that forwards to that function alone.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::bindings::{Bindings, SLOTS};
use super::modules;
use super::offer::Offer;
use crate::base::arch::Entry;

pub struct Hook {
    pub name: &'static CStr,
    /// How `cuGetProcAddress` is asked for it.
    pub offer: Option<Offer>,
    pub kind: Kind,
    pub state: &'static State,
}

pub enum Kind {
    /// Gives the address of a slot's wrapper.
    Wrapper(fn(usize) -> usize, By),
    /// Looks at the arguments on the way in, and needs no signature.
    Observer(fn(&Entry)),
}

/// What decides which of several real functions a call is for.
#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Caller,
    /// For a virtual method: the library that has the object's vtable.
    Object,
}

/// All zeros at first, so that it costs a process nothing until it is used.
#[repr(C, align(64))]
pub struct State {
    pub bindings: Bindings,
    targets: [AtomicUsize; SLOTS],
}

impl State {
    pub const fn new() -> Self {
        State { targets: [const { AtomicUsize::new(0) }; SLOTS], bindings: Bindings::new() }
    }
}

/// A wrapped call that has not been forwarded yet.
#[derive(Clone, Copy)]
pub struct Call<'a, R = std::ffi::c_int> {
    pub name: &'static str,
    pub forward: &'a dyn Fn() -> R,
}

impl Hook {
    #[inline]
    pub fn target(&self, slot: usize) -> usize {
        self.state.targets[slot].load(Acquire)
    }

    /// `None` if other functions have every slot.
    pub fn slot_for(&self, real: usize) -> Option<usize> {
        let targets = &self.state.targets;
        let claim = |target: &AtomicUsize| matches!(target.compare_exchange(0, real, AcqRel, Acquire), Ok(_) | Err(0));
        let is_real = |target: &AtomicUsize| target.load(Acquire) == real;
        targets.iter().position(is_real).or_else(|| targets.iter().position(|target| claim(target) || is_real(target)))
    }

    /// What to hand to a client that looked `real` up.
    pub fn wrap(&self, real: usize) -> usize {
        match self.kind {
            Kind::Wrapper(wrapper, _) if real != 0 && !modules::is_ours(real) => {
                self.slot_for(real).map_or(real, wrapper)
            }
            _ => real,
        }
    }

    /// After a `dlclose`, another library may come to have the addresses that are remembered here.
    pub fn forget_unloaded(&self) {
        self.state.bindings.clear();
        for target in &self.state.targets {
            let real = target.load(Acquire);
            if real != 0 && !modules::is_loaded(real) {
                target.store(0, Release);
            }
        }
    }
}

pub const fn c_name(with_nul: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a hook's name is an identifier"),
    }
}

pub fn exists(hook: &&Hook) -> bool {
    modules::each_module(|module| module.symbol(hook.name).filter(|_| !module.is_ours())).is_some()
}
