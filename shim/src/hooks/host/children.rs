//! What a process learns of its children's deaths. It may learn it in a signal handler.
//!
//! A pool ends its workers with SIGTERM, and they cannot then remove their states, so the parent does. A worker that is killed
//! while it copies its parent's pages may have no state at all, so the parent reports.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use whyoom_explain::stored::state;

use super::sampler::{SAMPLER, SAMPLING};
use super::state_file;
use crate::base::errno::Errno;
use crate::base::threads::wait_until;
use crate::loader::real::Next;

const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// The latest processes that this one has sent a signal to.
struct Targets([AtomicU32; 64], AtomicUsize);

impl Targets {
    const fn new() -> Targets {
        Targets([const { AtomicU32::new(0) }; 64], AtomicUsize::new(0))
    }

    fn add(&self, pid: u32) {
        self.0[self.1.fetch_add(1, SeqCst) % self.0.len()].store(pid, SeqCst);
    }

    fn all(&self) -> impl Iterator<Item = u32> {
        self.0.iter().take(self.1.load(SeqCst)).map(|pid| pid.load(SeqCst)).filter(|&pid| pid != 0)
    }
}

struct Children {
    victims: Targets,
    told_to_stop: Targets,
    /// One that something else has killed, until the watcher has dealt with it. Only the first is reported.
    killed: AtomicU32,
}

static CHILDREN: Children =
    Children { victims: Targets::new(), told_to_stop: Targets::new(), killed: AtomicU32::new(0) };

const DEALT_WITH: u32 = u32::MAX;

pub fn is_a_request_to_stop(signal: c_int) -> bool {
    state::REQUESTS_TO_STOP.contains(&signal)
}

pub fn signalling(pid: u32, signal: c_int) {
    if signal == libc::SIGKILL {
        CHILDREN.victims.add(pid);
    } else if is_a_request_to_stop(signal) && SAMPLING.is_on.load(SeqCst) {
        let _errno = Errno::keep();
        CHILDREN.told_to_stop.add(pid);
        state_file::remove_unless_growing(pid);
    }
}

fn died(pid: u32, signal: c_int) {
    let _errno = Errno::keep();
    if is_a_request_to_stop(signal) && SAMPLING.is_on.load(SeqCst) {
        state_file::put_away(pid);
    } else if let Some(sampler) =
        SAMPLER.get().filter(|sampler| signal == libc::SIGKILL && sampler.watcher.is_running())
        && CHILDREN.victims.all().all(|victim| victim != pid)
        && CHILDREN.killed.compare_exchange(0, pid, SeqCst, SeqCst).is_ok()
    {
        sampler.watcher.bell.ring();
    }
}

fn waiting_child() -> Option<u32> {
    Some(CHILDREN.killed.load(SeqCst)).filter(|pid| ![0, DEALT_WITH].contains(pid))
}

/// `report` returns whether it wrote anything.
pub fn with_killed(report: impl FnOnce(u32) -> bool) {
    if let Some(pid) = waiting_child() {
        CHILDREN.killed.store(if report(pid) { DEALT_WITH } else { 0 }, SeqCst);
    }
}

/// A job that has killed its own helpers, and then succeeds, has lost nothing.
pub fn before_exit(status: c_int) {
    wait_until(LONGEST_WAIT, || waiting_child().is_none());
    CHILDREN.told_to_stop.all().for_each(state_file::put_away);
    if status == 0 {
        CHILDREN.victims.all().for_each(state_file::remove_unless_growing);
    }
}

pub fn in_child() {
    CHILDREN.killed.store(0, SeqCst);
    [&CHILDREN.victims, &CHILDREN.told_to_stop].iter().for_each(|targets| targets.1.store(0, SeqCst));
}

/// `name(parameters before the status; parameters after it)`. A thread may be cancelled in any of these, so their frames
/// have nothing to drop.
macro_rules! waits {
    ($($name:ident($($before:ident: $first:ty),*; $($after:ident: $second:ty),*);)*) => {$(
        // SAFETY: taking over the name is the aim, and the signature is glibc's.
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($before: $first,)* status: *mut c_int, $($after: $second),*) -> libc::pid_t {
            static NEXT: Next = Next::new(crate::loader::c_name(concat!(stringify!($name), "\0")));
            let mut own = 0;
            let status = if status.is_null() { &raw mut own } else { status };
            // SAFETY: the job's own call, passed on. Where it gives a child, it has written the status.
            unsafe {
                type Wait = unsafe extern "C-unwind" fn($($first,)* *mut c_int, $($second),*) -> libc::pid_t;
                let pid = NEXT.get::<Wait>()($($before,)* status, $($after),*);
                if pid > 0 && libc::WIFSIGNALED(*status) {
                    died(pid as u32, libc::WTERMSIG(*status));
                }
                pid
            }
        }
    )*};
}

waits! {
    wait(;);
    waitpid(pid: libc::pid_t; options: c_int);
    wait3(; options: c_int, usage: usize);
    wait4(pid: libc::pid_t; options: c_int, usage: usize);
}

// SAFETY: taking over the name is the aim, and the signature is glibc's.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn waitid(kind: u32, id: u32, info: *mut libc::siginfo_t, options: c_int) -> c_int {
    static NEXT: Next = Next::new(c"waitid");
    // SAFETY: the job's own call, passed on. Where it succeeds, it has filled in the fields of a child.
    unsafe {
        let status = NEXT.get::<unsafe extern "C-unwind" fn(u32, u32, *mut libc::siginfo_t, c_int) -> c_int>()(
            kind, id, info, options,
        );
        if let Some(info) = info.as_ref().filter(|info| status == 0 && info.si_code == libc::CLD_KILLED) {
            died(info.si_pid() as u32, info.si_status());
        }
        status
    }
}
