//! `pthread_create`. A thread that a library starts to load weights is told which call it works for. For every other thread
//! the call goes on by a jump, with its arguments as they came.

use std::ffi::c_int;
use std::mem::transmute;

use crate::base::arch::Entry;
use crate::base::guard;
use crate::loader::real::Next;
use crate::stacks::{Loading, WORKS_FOR};
use crate::watch;

/// `pthread_exit` and cancellation unwind through the caller of a thread's routine.
type Routine = extern "C-unwind" fn(usize) -> usize;
type Create = extern "C" fn(usize, usize, Routine, usize) -> c_int;

#[derive(Clone, Copy)]
struct Start {
    routine: Routine,
    argument: usize,
    loading: Loading,
}

per_thread! {
    /// From `before_create` to the function that it has chosen: the real `pthread_create`, and what the thread is for.
    static CHOSEN: Option<(usize, Loading)> = None;
}

extern "C" fn before_create(next: &'static Next, _: &Entry) -> usize {
    let Some(loading) = watch::observe_if_started(|watch| watch.stacks.loading()).flatten() else {
        return next.address();
    };
    CHOSEN.set(Some((next.address(), loading)));
    create_for_a_loader as *const () as usize
}

before!(before_create: pthread_create);

extern "C" fn create_for_a_loader(thread: usize, attributes: usize, routine: Routine, argument: usize) -> c_int {
    let Some((create, loading)) = CHOSEN.get() else { return libc::EAGAIN };
    // SAFETY: it is the address of `pthread_create`, whose four arguments are each one word.
    let create = unsafe { transmute::<usize, Create>(create) };
    let Some(start) = guard::protect(|| Box::into_raw(Box::new(Start { routine, argument, loading }))) else {
        return create(thread, attributes, routine, argument);
    };
    let status = create(thread, attributes, begin, start as usize);
    if status != 0 {
        // SAFETY: the box was made above, and there is no thread to take it.
        unsafe { take(start) };
    }
    status
}

extern "C-unwind" fn begin(start: usize) -> usize {
    // SAFETY: `create_for_a_loader` made the box, and gave it to this thread alone.
    let Start { routine, argument, loading } = unsafe { take(start as *mut Start) };
    WORKS_FOR.set(Some(loading));
    routine(argument)
}

/// It gives the value even if the watching has ended, and then leaves the box.
///
/// # Safety
/// `start` is from a box that nothing else uses.
unsafe fn take(start: *mut Start) -> Start {
    // SAFETY: the caller's promise.
    let value = unsafe { *start };
    // SAFETY: as above.
    guard::protect(|| drop(unsafe { Box::from_raw(start) }));
    value
}
