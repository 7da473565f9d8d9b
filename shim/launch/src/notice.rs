//! What the shim in the command's own process tells `whyoom run`. It is a queued signal, which needs no file, keeps its
//! order, and is not missed however soon the command ends.

use std::ffi::c_int;
use std::{mem, ptr};

/// Tells the shim which process `whyoom run` is.
pub const VARIABLE: &str = "_WHYOOM_RUN";

/// The values tell a notice from a signal that is meant for the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notice {
    Loaded = 0x7779_6f01,
    /// The process is becoming another program, with an environment that lacks the preload.
    Dropped = 0x7779_6f02,
}

/// Valgrind keeps the last for itself.
fn signal() -> c_int {
    libc::SIGRTMAX() - 1
}

pub fn send(runner: u32, notice: Notice) {
    let value = libc::sigval { sival_ptr: ptr::without_provenance_mut(notice as usize) };
    // SAFETY: it takes numbers alone.
    unsafe { libc::sigqueue(runner as libc::pid_t, signal(), value) };
}

/// With its sender.
pub(crate) fn read(info: &libc::siginfo_t) -> Option<(libc::pid_t, Notice)> {
    (info.si_signo == signal() && info.si_code == libc::SI_QUEUE).then_some(())?;
    // SAFETY: a queued signal has both fields.
    let (sender, value) = unsafe { (info.si_pid(), info.si_value().sival_ptr.addr()) };
    Some((sender, [Notice::Loaded, Notice::Dropped].into_iter().find(|&notice| notice as usize == value)?))
}

/// The kernel hands over the news of a child's end first.
pub(crate) fn last_pending(child: libc::pid_t) -> Option<Notice> {
    // SAFETY: all zeros is valid for these structures, and the pointers are to them.
    let next = || unsafe {
        let (mut only, mut info, no_wait) = mem::zeroed();
        libc::sigaddset(&mut only, signal());
        (libc::sigtimedwait(&only, &mut info, &no_wait) > 0).then(|| read(&info))
    };
    std::iter::from_fn(next).flatten().filter(|&(sender, _)| sender == child).last().map(|(_, notice)| notice)
}
