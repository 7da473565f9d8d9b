//! The macros in which hooks are written, one row each.

/// The static and the export of one row.
macro_rules! hook {
    ($name:ident, $offer:expr, $kind:expr) => {
        static STATE: $crate::loader::State = $crate::loader::State::new();
        pub static HOOK: $crate::loader::Hook = $crate::loader::Hook {
            name: $crate::loader::c_name(concat!(stringify!($name), "\0")),
            offer: $offer,
            kind: $kind,
            state: &STATE,
        };
        export!($name, choose, HOOK);

        /// With the row as a constant, only its own kind's code is left, and an observer is called directly.
        extern "C" fn choose(_: &$crate::loader::Hook, entry: &$crate::base::arch::Entry) -> usize {
            $crate::loader::bind(&HOOK, entry)
        }
    };
}

/// A table of wrappers: `name(parameters) -> result [as offer] => |call| body;`
macro_rules! wrappers {
    ($list:ident: $($rows:tt)*) => { wrappers! { $list by Caller: $($rows)* } };
    ($list:ident by $by:ident: $($name:ident($($parameter:ident: $type:ty),*) -> $result:ty $([$offer:expr])? => |$call:ident| $body:expr;)*) => {
        pub static $list: &[&$crate::loader::Hook] = &[$(&$name::HOOK),*];

        $(#[allow(non_snake_case, clippy::too_many_arguments)]
        mod $name {
            use super::*;

            hook!($name, wrappers!(@offer $($offer)?), $crate::loader::Kind::Wrapper(wrapper, $crate::loader::By::$by));

            fn wrapper(index: usize) -> usize {
                let slots: [extern "C-unwind" fn($($type),*) -> $result; $crate::loader::SLOTS] =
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
                let $call = $crate::loader::Call { name: stringify!($name), forward: &|| real($($parameter),*) };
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
        pub static $list: &[&$crate::loader::Hook] = &[$(&$name::HOOK),*];

        $(#[allow(non_snake_case)]
        mod $name {
            use super::*;

            hook!($name, None, $crate::loader::Kind::Observer($observe));
        })*
    };
}

/// Exports of the C library's functions. `$before` looks at each call, and gives the function that it goes on to.
macro_rules! before {
    ($before:ident: $($name:ident)*) => {$(
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            static NEXT: $crate::loader::real::Next = $crate::loader::real::Next::new($crate::loader::c_name(concat!(stringify!($name), "\0")));
            export!($name, $before, NEXT);
        }
    )*};
}
