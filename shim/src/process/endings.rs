//! The ways in which a process ends, or becomes another, of its own will. None of them leaves a state behind.

use std::ffi::c_int;

use super::escapes;
use crate::base::arch::Entry;
use crate::base::errno::Errno;
use crate::base::safe_io::SafeIo;
use crate::base::threads::on_exit;
use crate::hooks::host::owner::is_owner;
use crate::hooks::host::sampler::SAMPLER;
use crate::hooks::host::{children, held, state_file};
use crate::loader::real::Next;

/// Registered at load, so it runs after the job's own handlers. To register it from a hook might deadlock.
pub fn register() {
    on_exit(at_exit);
}

extern "C" fn at_exit(status: c_int, _: usize) {
    let _safe = SafeIo::begin();
    ending(status);
}

fn ending(status: c_int) {
    if is_owner() {
        children::before_exit(status);
        if status != 0 {
            held::publish_held(None);
        }
        state_file::remove_for_good();
    }
}

extern "C" fn before_exit(next: &'static Next, entry: &Entry) -> usize {
    ending(entry.arguments[0] as c_int);
    next.address()
}

extern "C" fn before_exec(next: &'static Next, entry: &Entry) -> usize {
    if SAMPLER.get().is_some() && is_owner() {
        let _errno = Errno::keep();
        state_file::remove_for_a_moment();
    }
    escapes::before_exec(next, entry)
}

before!(before_exit: _exit _Exit quick_exit);
// The C library's forms of `exec` call each other directly, so each has a row.
before!(before_exec: execve execv execvp execvpe execl execlp execle fexecve);
before!(before_kill: kill);

/// Python ends after a `KeyboardInterrupt` by sending itself the signal.
extern "C" fn before_kill(next: &'static Next, entry: &Entry) -> usize {
    let (pid, signal) = (entry.arguments[0] as libc::pid_t, entry.arguments[1] as c_int);
    match u32::try_from(pid) {
        Ok(pid) if pid == std::process::id() && children::is_a_request_to_stop(signal) => _ = before_exec(next, entry),
        Ok(pid @ 1..) if pid != std::process::id() => children::signalling(pid, signal),
        _ => {}
    }
    next.address()
}
