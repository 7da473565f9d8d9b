//! Reports on `WHYOOM_SIGNAL`. The handler only wakes a thread, which a process gets once it has used CUDA.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{mem, ptr};

use whyoom_explain::occasion::Occasion;

use crate::base::errno::Errno;
use crate::base::say::say;
use crate::base::settings::SETTINGS;
use crate::base::threads::spawn;
use crate::watch;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

struct Installed {
    /// Null while there is no thread to wake.
    wake: AtomicPtr<libc::sem_t>,
    replaced: [AtomicUsize; 2],
    times: AtomicUsize,
}

static INSTALLED: Installed = Installed {
    wake: AtomicPtr::new(ptr::null_mut()),
    replaced: [const { AtomicUsize::new(libc::SIG_DFL) }; 2],
    times: AtomicUsize::new(0),
};

/// The handler is installed at load, and once more at the first use of CUDA if the job has replaced it by then. Each time
/// has its own function, since the job's handler may pass the signal on to the first, and that must not come round again.
const HANDLERS: [Handler; 2] = [on_signal::<0>, on_signal::<1>];

fn is_function(handler: usize) -> bool {
    handler != libc::SIG_DFL && handler != libc::SIG_IGN
}

extern "C" fn on_signal<const TIME: usize>(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (wake, replaced) = (INSTALLED.wake.load(SeqCst), INSTALLED.replaced[TIME].load(SeqCst));
    if !wake.is_null() && INSTALLED.times.load(SeqCst) == TIME + 1 {
        let _errno = Errno::keep();
        // SAFETY: the semaphore is never freed, and `sem_post` may be called from a handler.
        unsafe { libc::sem_post(wake) };
    }
    if is_function(replaced) {
        // SAFETY: `sigaction` gave this handler. The kernel too passes all three arguments to either kind.
        unsafe { mem::transmute::<usize, Handler>(replaced)(signal, info, context) };
    }
}

/// Puts a handler in front of whichever is there.
fn install() {
    let time = INSTALLED.times.load(SeqCst);
    let Some((signal, &handler)) = SETTINGS.config.signal.zip(HANDLERS.get(time)) else { return };
    // SAFETY: all zeros is a valid `sigaction`, and the handler does only what a handler may.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        let previous = mem::replace(&mut action.sa_sigaction, handler as usize);
        if previous != HANDLERS[0] as usize {
            INSTALLED.replaced[time].store(previous, SeqCst);
            INSTALLED.times.store(time + 1, SeqCst);
            action.sa_flags |= libc::SA_SIGINFO | if is_function(previous) { 0 } else { libc::SA_RESTART };
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

extern "C" fn report_when_woken(wake: *mut c_void) -> *mut c_void {
    loop {
        // SAFETY: `start` passes the semaphore.
        if unsafe { libc::sem_wait(wake.cast()) } == 0 {
            watch::observe(|watch| watch.report(&Occasion::Signal));
        }
    }
}

fn start() {
    if SETTINGS.config.signal.is_none() {
        return;
    }
    install();
    // SAFETY: all zeros is a valid semaphore to initialise. It is leaked, so it outlives the thread.
    let wake = unsafe {
        let wake: *mut libc::sem_t = Box::into_raw(Box::new(mem::zeroed()));
        libc::sem_init(wake, 0, 0);
        wake
    };
    match spawn(report_when_woken, wake.cast(), 8 << 20) {
        Some(_) => INSTALLED.wake.store(wake, SeqCst),
        None => say("whyoom: cannot start a thread, so WHYOOM_SIGNAL will give no report\n"),
    }
}

pub struct OnSignal;

impl watch::Part for OnSignal {
    fn on_load(&self) {
        install();
    }

    fn on_first_use_of_cuda(&self) {
        start();
    }

    /// The thread does not exist there.
    fn in_child(&self) {
        INSTALLED.wake.store(ptr::null_mut(), SeqCst);
    }
}
