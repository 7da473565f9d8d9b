//! A hooked function. Its export, its `dlsym` answer and its `cuGetProcAddress` answer all come from one row.
//!
//! A process can hold several real functions of one name (two CUDA runtimes, WSL's two drivers). Each gets a slot: a
//! copy of the wrapper that forwards to that function alone.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::arch::Entry;
use crate::cuda::lookup::Offer;
use crate::cuda::{self, table};
use crate::loader::{self, Bindings};
use crate::pools;

pub const SLOTS: usize = 8;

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
pub struct Call<'a, R = cuda::Status> {
    pub name: &'static str,
    pub forward: &'a dyn Fn() -> R,
}

pub fn all() -> impl Iterator<Item = &'static Hook> {
    table::HOOKS.iter().chain(pools::HOOKS.iter().copied().flatten()).copied()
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
            Kind::Wrapper(wrapper, _) if real != 0 && !loader::is_ours(real) => {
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
            if real != 0 && !loader::is_loaded(real) {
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

/// The static and the export of one row.
macro_rules! hook {
    ($name:ident, $offer:expr, $kind:expr) => {
        static STATE: $crate::hook::State = $crate::hook::State::new();
        pub static HOOK: $crate::hook::Hook = $crate::hook::Hook {
            name: $crate::hook::c_name(concat!(stringify!($name), "\0")),
            offer: $offer,
            kind: $kind,
            state: &STATE,
        };
        export!($name, choose, HOOK);

        /// With the row as a constant, only its own kind's code is left, and an observer is called directly.
        extern "C" fn choose(_: &$crate::hook::Hook, entry: &$crate::arch::Entry) -> usize {
            $crate::loader::bind(&HOOK, entry)
        }
    };
}

/// A table of wrappers: `name(parameters) -> result [as offer] => |call| body;`
macro_rules! wrappers {
    ($list:ident: $($rows:tt)*) => { wrappers! { $list by Caller: $($rows)* } };
    ($list:ident by $by:ident: $($name:ident($($parameter:ident: $type:ty),*) -> $result:ty $([$offer:expr])? => |$call:ident| $body:expr;)*) => {
        pub static $list: &[&$crate::hook::Hook] = &[$(&$name::HOOK),*];

        $(#[allow(non_snake_case, clippy::too_many_arguments)]
        mod $name {
            use super::*;

            hook!($name, wrappers!(@offer $($offer)?), $crate::hook::Kind::Wrapper(wrapper, $crate::hook::By::$by));

            fn wrapper(index: usize) -> usize {
                let slots: [extern "C-unwind" fn($($type),*) -> $result; $crate::hook::SLOTS] =
                    [slot::<0>, slot::<1>, slot::<2>, slot::<3>, slot::<4>, slot::<5>, slot::<6>, slot::<7>];
                slots[index] as usize
            }

            extern "C-unwind" fn slot<const SLOT: usize>($($parameter: $type),*) -> $result {
                run(HOOK.target(SLOT), $($parameter),*)
            }

            #[inline(never)]
            fn run(real: usize, $($parameter: $type),*) -> $result {
                // SAFETY: a slot is handed out only once it holds the real function of this row, whose signature the
                // row states.
                let real = unsafe { std::mem::transmute::<usize, extern "C-unwind" fn($($type),*) -> $result>(real) };
                let $call = $crate::hook::Call { name: stringify!($name), forward: &|| real($($parameter),*) };
                $body
            }
        })*
    };
    (@offer) => { None };
    (@offer $offer:expr) => { Some($offer) };
}

/// A table of observers: `name => function;`
macro_rules! observers {
    ($list:ident: $($name:ident => $observe:path;)*) => {
        pub static $list: &[&$crate::hook::Hook] = &[$(&$name::HOOK),*];

        $(#[allow(non_snake_case)]
        mod $name {
            use super::*;

            hook!($name, None, $crate::hook::Kind::Observer($observe));
        })*
    };
}

/// Exports of the C library's functions. `$before` looks at each call, and gives the function that it goes on to.
macro_rules! before {
    ($before:ident: $($name:ident)*) => {$(
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            static NEXT: $crate::loader::Next = $crate::loader::Next::new($crate::hook::c_name(concat!(stringify!($name), "\0")));
            export!($name, $before, NEXT);
        }
    )*};
}
