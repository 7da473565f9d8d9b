//! Calls that the watcher's threads must not be there for.
//!
//! The kernel refuses `unshare` and `setns` in a process with several threads. glibc repeats a change of user or group in
//! every thread, and aborts if the results differ, as they do after `capset`. And afterwards the process may no longer reach
//! its state, so that is removed first.

use std::ffi::c_long;
use std::mem::transmute;

use super::owner::is_owner;
use super::sampler::SAMPLER;
use super::state_file;
use crate::base::arch::Entry;
use crate::base::errno::Errno;
use crate::loader::real::Next;

per_thread! {
    /// The real function, and whether it gives the process another tree of files.
    static CALL: (usize, bool) = (0, false);
}

before!(before_change: unshare setuid seteuid setreuid setresuid setgid setegid setregid setresgid setgroups);
before!(before_move: setns chroot);
before!(before_syscall: syscall);

extern "C" fn before_change(next: &'static Next, _: &Entry) -> usize {
    choose(next, false)
}

extern "C" fn before_move(next: &'static Next, _: &Entry) -> usize {
    choose(next, true)
}

extern "C" fn before_syscall(next: &'static Next, entry: &Entry) -> usize {
    match entry.arguments[0] as c_long {
        libc::SYS_unshare if entry.arguments[1] != libc::CLONE_FILES as usize => choose(next, false),
        libc::SYS_setns | libc::SYS_chroot | libc::SYS_pivot_root => choose(next, true),
        _ => next.address(),
    }
}

fn choose(next: &'static Next, may_move: bool) -> usize {
    if SAMPLER.get().is_none() || !is_owner() {
        return next.address();
    }
    CALL.set((next.address(), may_move));
    alone as *const () as usize
}

extern "C" fn alone(first: usize, second: usize, third: usize) -> usize {
    let ((real, may_move), errno) = (CALL.get(), Errno::keep());
    let stopped = SAMPLER.get().filter(|sampler| sampler.watcher.stop());
    let root = may_move.then(state_file::identity_of_root);
    state_file::remove_for_a_moment();
    drop(errno);
    // SAFETY: the job's own call, passed on. None of these has more than three arguments, with the number of a system call.
    let result = unsafe { transmute::<usize, extern "C" fn(usize, usize, usize) -> usize>(real)(first, second, third) };
    let _errno = Errno::keep();
    // What lies under the new root is the job's own.
    if root.is_some_and(|root| root != state_file::identity_of_root()) {
        state_file::remove_for_good();
    }
    stopped.inspect(|sampler| sampler.watcher.start());
    result
}
