//! The handlers round a fork, which leave the child with none of the parent's locks.

use super::parts;
use crate::base::errno::Errno;
use crate::base::{fork, memory, per_process, stderr, threads};

extern "C" fn before() {
    let _errno = Errno::keep();
    parts::PARTS.iter().for_each(|part| part.before_fork());
    fork::begin();
}

extern "C" fn in_parent() {
    fork::end_in_parent();
    parts::PARTS.iter().for_each(|part| part.in_parent());
}

extern "C" fn in_child() {
    memory::in_child();
    fork::end_in_child();
    per_process::abandon_all();
    threads::forget_thread_id();
    stderr::in_child();
    parts::PARTS.iter().for_each(|part| part.in_child());
}

pub fn register() {
    // SAFETY: the three are C functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
