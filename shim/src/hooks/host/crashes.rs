//! A process that crashes with memory to spare, or that writes to a closed pipe, did not end for want of memory, and must not
//! leave a state that looks like a kill's.
//!
//! So once it has something to clear up, a handler stands in for the default action of those signals. The job is told that
//! the action is still the default, and ends just as it would have. Requests to stop get no handler, since only the default
//! action can end a process that hangs in the kernel.

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use whyoom_report::Host;

use super::owner::is_owner;
use super::{held, state_file};
use crate::base::errno::Errno;
use crate::loader::real::{self, Next};

const SIGNALS: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE, libc::SIGPIPE];

static SIGACTION: Next = Next::new(c"sigaction");

struct Handlers {
    are_armed: AtomicBool,
    /// A bit for each signal that a want of memory would explain at present.
    explained: AtomicU64,
}

static HANDLERS: Handlers = Handlers { are_armed: AtomicBool::new(false), explained: AtomicU64::new(0) };

pub fn note(host: &Host) {
    let explained = SIGNALS.iter().filter(|&&signal| signal != libc::SIGPIPE && host.may_explain(signal));
    HANDLERS.explained.store(explained.map(|signal| 1 << signal).sum(), Relaxed);
}

fn action(handler: usize) -> libc::sigaction {
    // SAFETY: all zeros is the default action.
    let default: libc::sigaction = unsafe { mem::zeroed() };
    let sa_flags = if handler == libc::SIG_DFL { 0 } else { libc::SA_SIGINFO | libc::SA_RESTART };
    libc::sigaction { sa_sigaction: handler, sa_flags, ..default }
}

/// Returns the action that was there.
fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    type Sigaction = unsafe extern "C" fn(c_int, Option<&libc::sigaction>, &mut libc::sigaction) -> c_int;
    let mut old = action(libc::SIG_DFL);
    // SAFETY: that is its signature, and the handler is the job's own or the one below.
    unsafe { SIGACTION.get::<Sigaction>()(signal, new, &mut old) };
    old
}

fn handler() -> usize {
    on_signal as *const () as usize
}

/// A sanitizer has handlers of its own, and keeps its own record of the job's.
pub fn arm() {
    if !HANDLERS.are_armed.load(Relaxed) && !real::has_sanitizer() && !HANDLERS.are_armed.swap(true, Relaxed) {
        SIGNALS.into_iter().for_each(stand_in);
    }
}

/// The first process of a container ignores a SIGPIPE whose action is the default.
fn stand_in(signal: c_int) {
    let is_meant = HANDLERS.are_armed.load(Relaxed)
        && SIGNALS.contains(&signal)
        && (signal, std::process::id()) != (libc::SIGPIPE, 1);
    if is_meant && exchange(signal, None).sa_sigaction == libc::SIG_DFL {
        // Another thread may just have put a handler in.
        let old = exchange(signal, Some(&action(handler())));
        if old.sa_sigaction != libc::SIG_DFL {
            exchange(signal, Some(&old));
        }
    }
}

extern "C" fn on_signal(signal: c_int, info: *const libc::siginfo_t, _: *mut c_void) {
    let _errno = Errno::keep();
    exchange(signal, Some(&action(libc::SIG_DFL)));
    if is_owner() {
        let has_reported = signal != libc::SIGPIPE && held::publish_held(Some(signal));
        if has_reported || HANDLERS.explained.load(Relaxed) & 1 << signal == 0 {
            state_file::remove_for_a_moment();
        }
    }
    // SAFETY: the kernel has filled `info` in. The signal is blocked until this returns.
    unsafe {
        // A fault comes again by itself, and the kernel then logs it as usual.
        let comes_again = matches!((*info).si_code, 1..libc::SI_KERNEL)
            && (signal, (*info).si_code) != (libc::SIGBUS, libc::BUS_MCEERR_AO);
        let (process, thread) = (libc::getpid(), libc::syscall(libc::SYS_gettid));
        if !comes_again && libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, signal, info) != 0 {
            libc::raise(signal);
        }
    }
}

// SAFETY: taking over the name is the aim, and the signature is glibc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the job's own call, passed on. Where it succeeds, it has filled `old` in.
    unsafe {
        let status = SIGACTION.get::<unsafe extern "C" fn(_, _, _) -> c_int>()(signal, new, old);
        if let Some(old) = old.as_mut().filter(|old| status == 0 && old.sa_sigaction == handler()) {
            *old = action(libc::SIG_DFL);
        }
        if status == 0 && !new.is_null() {
            stand_in(signal);
        }
        status
    }
}

macro_rules! setting_a_handler {
    ($($name:ident)*) => {$(
        // SAFETY: taking over the name is the aim, and the signature is glibc's.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(signal: c_int, new: usize) -> usize {
            static NEXT: Next = Next::new(crate::loader::c_name(concat!(stringify!($name), "\0")));
            // SAFETY: the job's own call, passed on.
            let old = unsafe { NEXT.get::<unsafe extern "C" fn(c_int, usize) -> usize>()(signal, new) };
            if new == libc::SIG_DFL {
                stand_in(signal);
            }
            if old == handler() { libc::SIG_DFL } else { old }
        }
    )*};
}

setting_a_handler!(signal bsd_signal sysv_signal __sysv_signal sigset);
