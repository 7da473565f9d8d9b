//! The `malloc` family, and C++'s operators where an allocator has its own. The C++ library's call `malloc`.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use whyoom_report::Source;

use super::failure;
use super::sampler::{FILTER, SAMPLER};
use super::samples::{freeing, taken};
use super::thread::{THREAD, ThreadCounts};
use crate::loader::real::Next;

pub static MALLOC: Next = Next::starting_at(c"malloc", first_malloc as *mut ());
pub static FREE: Next = Next::starting_at(c"free", first_free as *mut ());

counting!(
    #[unsafe(no_mangle)]
    malloc,
    MALLOC,
    THREAD::IMAGE,
    after_malloc
);
filtering!(
    #[unsafe(no_mangle)]
    free,
    FREE,
    FILTER,
    before_free
);

static SANITIZERS_MALLOC: Next = Next::new(c"malloc");
leaving_no_frame!(to_the_sanitizer, SANITIZERS_MALLOC);

/// A sanitizer judges each block by who called for it, so its heap is not sampled and the hooks leave no frame.
pub fn give_way_to_a_sanitizer() {
    SANITIZERS_MALLOC.address();
    MALLOC.set(to_the_sanitizer as *const () as usize);
    BYPASSES.iter().for_each(|(bypass, next)| bypass.store(next.address(), Relaxed));
}

extern "C" fn first_malloc(bytes: usize) -> usize {
    // SAFETY: it is `malloc`.
    unsafe { MALLOC.find::<unsafe extern "C" fn(usize) -> usize>()(bytes) }
}

extern "C" fn first_free(address: usize) {
    // SAFETY: it is `free`, and this is the job's own call.
    unsafe { FREE.find::<unsafe extern "C" fn(usize)>()(address) }
}

extern "C" fn after_malloc(bytes: usize, address: usize, caller: usize) -> usize {
    after("malloc", bytes, address, caller)
}

extern "C" fn after_new(bytes: usize, address: usize, caller: usize) -> usize {
    after("operator new", bytes, address, caller)
}

extern "C" fn before_free(address: usize) {
    freeing(address);
}

#[inline(always)]
fn after(call: &'static str, bytes: usize, address: usize, caller: usize) -> usize {
    if address == 0 {
        failure::of_allocation(call, bytes, caller);
    } else if !ThreadCounts::own().heap.passes(bytes) {
        taken(Source::Malloc, address, bytes, caller);
    }
    address
}

/// A hook, and where it keeps the function that it stands before.
pub struct Row {
    pub next: &'static Next,
    pub hook: unsafe extern "C" fn(),
}

/// `name(parameters) -> result, the register after them => |real, caller| body;`
macro_rules! family {
    ($($name:ident($($parameter:ident),*) -> $result:ty, $register:literal => |$real:ident, $caller:ident| $body:expr;)*) => {
        pub static FAMILY: &[Row] = &[
            Row { next: &FREE, hook: free },
            $(Row { next: &$name::NEXT, hook: $name::$name },)*
            Row { next: &MALLOC, hook: malloc },
        ];

        static BYPASSES: &[(&AtomicUsize, &Next)] = &[$((&$name::BYPASS, &$name::NEXT)),*];

        $(mod $name {
            use super::*;

            pub static NEXT: Next = Next::new(crate::loader::c_name(concat!(stringify!($name), "\0")));
            pub static BYPASS: AtomicUsize = AtomicUsize::new(0);
            with_caller!($name, $register, run, BYPASS);

            extern "C" fn run($($parameter: usize,)* $caller: usize) -> $result {
                // SAFETY: every parameter of the real function is a pointer or a size, and this is the job's own call.
                let $real = || unsafe { NEXT.get::<unsafe extern "C" fn($($parameter: usize),*) -> $result>()($($parameter),*) };
                $body
            }
        })*
    };
}

family! {
    realloc(old, bytes) -> usize, "rdx" => |real, caller| {
        let sample = if FILTER.may_hold(old) { freeing(old) } else { None };
        let address = real();
        if let Some((sample, sampler)) = sample.filter(|_| address == 0 && bytes > 0).zip(SAMPLER.get()) {
            sampler.with_heap(|heap| heap.insert(old, sample));
        }
        after("realloc", bytes, address, caller)
    };
    calloc(count, size) -> usize, "rdx" => |real, caller| after("calloc", count.saturating_mul(size), real(), caller);
    memalign(alignment, bytes) -> usize, "rdx" => |real, caller| aligned("memalign", alignment, bytes, real(), caller);
    aligned_alloc(alignment, bytes) -> usize, "rdx" => |real, caller| aligned("aligned_alloc", alignment, bytes, real(), caller);
    valloc(bytes) -> usize, "rsi" => |real, caller| after("valloc", bytes, real(), caller);
    posix_memalign(out, alignment, bytes) -> c_int, "rcx" => |real, caller| {
        let status = real();
        match status {
            // SAFETY: the call has just written there.
            0 => _ = after("posix_memalign", bytes, unsafe { *(out as *const usize) }, caller),
            libc::ENOMEM => _ = after("posix_memalign", bytes, 0, caller),
            _ => {}
        }
        status
    };
}

/// A bad alignment is no want of memory.
fn aligned(call: &'static str, alignment: usize, bytes: usize, address: usize, caller: usize) -> usize {
    if address != 0 || alignment.is_power_of_two() { after(call, bytes, address, caller) } else { 0 }
}

/// The size or the address comes first in every form, and the other arguments pass through.
macro_rules! operators {
    (delete: $($delete:ident)*; new: $($new:ident)*;) => {
        pub static OPERATORS: &[Row] =
            &[$(Row { next: &$delete::NEXT, hook: $delete::hook },)* $(Row { next: &$new::NEXT, hook: $new::hook },)*];
        $(operators!(@row $delete, filtering!(hook, NEXT, FILTER, before_free););)*
        $(operators!(@row $new, counting!(hook, NEXT, THREAD::IMAGE, after_new););)*
    };
    (@row $name:ident, $hook:item) => {
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            pub static NEXT: Next = Next::new(crate::loader::c_name(concat!(stringify!($name), "\0")));
            $hook
        }
    };
}

operators! {
    delete:
        _ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t
        _ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t;
    new:
        _Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t
        _Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t;
}
