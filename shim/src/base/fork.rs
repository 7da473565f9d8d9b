//! A forked child cannot abandon the loader's locks, so a fork waits until no other thread is in the loader on the shim's
//! account.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// A thread in the loader may be waiting for the one that forks, which then must not wait for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// How many there are of each.
struct Threads {
    in_loader: AtomicUsize,
    forking: AtomicUsize,
}

static THREADS: Threads = Threads { in_loader: AtomicUsize::new(0), forking: AtomicUsize::new(0) };

per_thread! {
    static HOLDS: u32 = 0;
    static IS_FORKING: bool = false;
}

pub struct HoldOff(());

/// Makes other threads' forks wait until the result is dropped.
pub fn hold_off() -> HoldOff {
    if HOLDS.replace(HOLDS.get() + 1) == 0 {
        THREADS.in_loader.fetch_add(1, SeqCst);
        if THREADS.forking.load(SeqCst) > 0 && !IS_FORKING.get() {
            THREADS.in_loader.fetch_sub(1, SeqCst);
            wait_until(|| {
                THREADS.in_loader.fetch_add(1, SeqCst);
                let may_enter = THREADS.forking.load(SeqCst) == 0;
                THREADS.in_loader.fetch_sub(usize::from(!may_enter), SeqCst);
                may_enter
            })
            .unwrap_or_else(|| _ = THREADS.in_loader.fetch_add(1, SeqCst));
        }
    }
    HoldOff(())
}

impl Drop for HoldOff {
    fn drop(&mut self) {
        if HOLDS.replace(HOLDS.get() - 1) == 1 {
            THREADS.in_loader.fetch_sub(1, SeqCst);
        }
    }
}

/// `None` if the time ran out.
fn wait_until(is_done: impl Fn() -> bool) -> Option<()> {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > LONGEST_WAIT {
            return None;
        }
        std::thread::yield_now();
    }
    Some(())
}

fn own_holds() -> usize {
    usize::from(HOLDS.get() > 0)
}

/// Waits until no other thread is in the loader on the shim's account.
pub fn begin() {
    IS_FORKING.set(true);
    THREADS.forking.fetch_add(1, SeqCst);
    wait_until(|| THREADS.in_loader.load(SeqCst) <= own_holds());
}

pub fn end_in_parent() {
    IS_FORKING.set(false);
    THREADS.forking.fetch_sub(1, SeqCst);
}

pub fn end_in_child() {
    IS_FORKING.set(false);
    THREADS.forking.store(0, SeqCst);
    THREADS.in_loader.store(own_holds(), SeqCst);
}
