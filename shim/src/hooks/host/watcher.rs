//! The threads of a process that has grown. Pages can be filled or copied with no call that a hook would see.
//!
//! The watcher has a table of descriptors of its own, so a job that counts, closes or reuses descriptors never meets its
//! files. That table has no stderr, and so a second thread writes there for it.
//!
//! Neither may call the C library's `malloc` or `free`, since glibc would reserve an arena of 64 MiB for the thread.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use whyoom_explain::probes::procfs::{self, Stat};

use super::owner::is_owner;
use super::state_file;
use crate::base::locks::try_lock_for;
use crate::base::say::{relay_through, say};
use crate::base::threads::{self, spawn, wait_until};
use crate::base::{guard, memory};
use crate::loader;

const THREADS: u64 = 2;
/// glibc takes the program's thread-local storage out of each stack.
const STACK_BYTES: usize = 1 << 20;
const SPEAKERS_STACK_BYTES: usize = 256 << 10;
/// The disk may hang.
const LONGEST_WAIT_FOR_THE_END: Duration = Duration::from_secs(10);
const SLOWEST_TICK: Duration = Duration::from_millis(250);
const FASTEST_TICK: Duration = Duration::from_millis(4);

const OFF: u8 = 0;
const RUNNING: u8 = 1;
/// It has been asked to stop, which can still be taken back.
const STOPPING: u8 = 2;
const ENDING: u8 = 3;
const FAILED: u8 = 4;

per_thread! {
    /// On the watcher's own thread.
    static OWN: Option<&'static Watcher> = None;
}

#[derive(Default)]
pub struct Watcher {
    /// Returns whether the next should come soon.
    tick: Option<fn() -> bool>,
    /// The process may be small, and be watched only because it uses CUDA.
    pub is_for_cuda: AtomicBool,
    phase: AtomicU8,
    pub bell: Bell,
    /// The bytes allocated at which a hook rings it.
    mark: AtomicU64,
    handle: AtomicU64,
    /// The kernel's ids of the two threads.
    ids: [AtomicU32; THREADS as usize],
    speech: Mutex<String>,
    speech_bell: Bell,
    is_speaking: AtomicBool,
}

impl Watcher {
    pub fn new(tick: fn() -> bool) -> Watcher {
        Watcher { tick: Some(tick), ..Watcher::default() }
    }

    pub fn is_running(&self) -> bool {
        self.phase.load(Relaxed) == RUNNING
    }

    fn change(&self, from: u8, to: u8) -> bool {
        self.phase.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    pub fn start(&'static self) {
        // `pthread_create` takes a lock that a `dlopen` holds while it waits for the list of modules.
        if loader::is_listing() || self.change(STOPPING, RUNNING) || !is_owner() || !self.change(OFF, RUNNING) {
            return;
        }
        let argument = ptr::from_ref(self).cast_mut().cast();
        // The speaker is the last to end, and then has the job's descriptors in case it is the last in the process.
        let speaker = [SPEAKERS_STACK_BYTES, STACK_BYTES].into_iter().find_map(|bytes| spawn(speak, argument, bytes));
        match speaker.and_then(|_| spawn(keep_watch, argument, STACK_BYTES)) {
            Some(handle) => self.handle.store(handle, SeqCst),
            None => self.phase.store(FAILED, SeqCst),
        }
        self.speech_bell.ring();
    }

    pub fn threads(&self) -> u64 {
        if matches!(self.phase.load(SeqCst), RUNNING | STOPPING) { THREADS } else { 0 }
    }

    /// Waits until the kernel has forgotten both threads, and returns whether they were running. It does not allocate.
    pub fn stop(&self) -> bool {
        let was_running = self.change(RUNNING, STOPPING);
        self.bell.ring();
        // SAFETY: signal 0 only asks whether the thread exists.
        let is_gone =
            |id: &AtomicU32| unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id.load(SeqCst), 0) } != 0;
        if was_running {
            wait_until(LONGEST_WAIT_FOR_THE_END, || self.phase.load(SeqCst) == OFF && self.ids.iter().all(is_gone));
        }
        was_running
    }

    /// Temporaries pass the mark again and again, so it stays above them.
    pub fn wake_at(&self, allocated: u64) {
        if allocated > self.mark.load(Relaxed) {
            self.mark.store(allocated + allocated / 32, Relaxed);
            self.bell.ring();
        }
    }

    pub fn set_mark(&self, allocated: u64, step: u64) {
        self.mark.store((allocated + step).max(self.mark.load(Relaxed).saturating_sub(step / 8)), Relaxed);
    }
}

extern "C" fn keep_watch(watcher: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passes the watcher, which is never freed.
    let watcher: &'static Watcher = unsafe { &*watcher.cast() };
    OWN.set(Some(watcher));
    watcher.ids[0].store(threads::thread_id(), SeqCst);
    threads::name_this_thread(c"whyoom");
    guard::protect(leave_the_descriptors);
    relay_through(relay);
    // A short job that is watched only for its use of CUDA then never touches the disk.
    let (mut pause, mut looked_at_threads, started) = (SLOWEST_TICK, Instant::now(), Instant::now());
    if !watcher.is_for_cuda.load(Relaxed) {
        watcher.bell.ring();
    }
    loop {
        watcher.bell.wait(pause);
        if watcher.change(STOPPING, ENDING) {
            break;
        }
        let began = Instant::now();
        let is_hurried = guard::protect(|| memory::prepare() && watcher.tick.is_some_and(|tick| tick()));
        // A process whose own threads have all called `pthread_exit` would otherwise never end.
        let is_alone = looked_at_threads.elapsed() > SLOWEST_TICK && {
            looked_at_threads = began;
            guard::protect(Stat::own).flatten().is_some_and(|stat| stat.is_zombie && stat.threads <= THREADS + 1)
        };
        if is_hurried.is_none() || is_alone {
            state_file::remove_for_good();
            watcher.phase.store(ENDING, SeqCst);
            break;
        }
        // A trend takes a number of readings, however young the process is.
        let wanted = if is_hurried == Some(true) { began.elapsed() * 10 } else { started.elapsed() / 32 };
        pause = wanted.clamp(5 * FASTEST_TICK, SLOWEST_TICK);
        if watcher.is_running() {
            std::thread::sleep((began.elapsed() * 2).clamp(FASTEST_TICK, 10 * FASTEST_TICK));
        }
    }
    watcher.speech_bell.ring();
    ptr::null_mut()
}

/// Where neither call is allowed, the table stays shared. No descriptor is kept open from one tick to the next.
fn leave_the_descriptors() {
    const CLOSE_RANGE_UNSHARE: c_int = 2;
    // SAFETY: descriptors are closed only in a table that has just become this thread's own.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, CLOSE_RANGE_UNSHARE) != 0
            && libc::access(c"/proc/thread-self/fd".as_ptr(), libc::R_OK) == 0
            && libc::syscall(libc::SYS_unshare, libc::CLONE_FILES) == 0
        {
            // It makes room for the listing, in a table that may be full.
            libc::close(0);
            let open = procfs::names("/proc/thread-self/fd").into_iter().filter_map(|name| name.parse().ok());
            open.for_each(|file| _ = libc::close(file));
        }
    }
}

fn relay(text: &str) {
    let Some(watcher) = OWN.get().filter(|_| !text.is_empty()) else { return };
    try_lock_for(&watcher.speech, SLOWEST_TICK).into_iter().for_each(|mut speech| *speech += text);
    watcher.is_speaking.store(true, SeqCst);
    watcher.speech_bell.ring();
    wait_until(SLOWEST_TICK, || !watcher.is_speaking.load(SeqCst));
}

extern "C" fn speak(watcher: *mut c_void) -> *mut c_void {
    // SAFETY: as in `keep_watch`.
    let watcher: &Watcher = unsafe { &*watcher.cast() };
    let mut text = String::new();
    watcher.ids[1].store(threads::thread_id(), SeqCst);
    threads::name_this_thread(c"whyoom-stderr");
    // SAFETY: nothing joins this thread.
    unsafe { libc::pthread_detach(libc::pthread_self()) };
    loop {
        let phase = watcher.phase.load(SeqCst);
        watcher.speech.lock().into_iter().for_each(|mut speech| mem::swap(&mut *speech, &mut text));
        if !text.is_empty() {
            say(&text);
            text.clear();
            watcher.is_speaking.store(false, SeqCst);
        }
        if phase == FAILED {
            return ptr::null_mut();
        } else if phase == ENDING && watcher.handle.load(SeqCst) != 0 {
            // SAFETY: it is the watcher's handle, and only this thread takes it.
            unsafe { libc::pthread_join(watcher.handle.swap(0, SeqCst), ptr::null_mut()) };
            watcher.phase.store(OFF, SeqCst);
            return ptr::null_mut();
        }
        watcher.speech_bell.wait(Duration::from_secs(3600));
    }
}

/// It may be rung from a signal handler.
#[derive(Default)]
pub struct Bell(AtomicU32);

impl Bell {
    pub fn ring(&self) {
        if self.0.swap(1, SeqCst) == 0 {
            // SAFETY: the word lives as long as the process.
            unsafe { libc::syscall(libc::SYS_futex, &self.0, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1) };
        }
    }

    fn wait(&self, longest: Duration) {
        let time = libc::timespec { tv_sec: longest.as_secs() as i64, tv_nsec: longest.subsec_nanos().into() };
        // SAFETY: as above, and the time is a local.
        unsafe { libc::syscall(libc::SYS_futex, &self.0, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, 0, &time) };
        self.0.store(0, SeqCst);
    }
}
