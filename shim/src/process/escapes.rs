//! Under `whyoom run`, notices the ways in which a job gets out of the shim's sight.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::os::unix::process::parent_id;
use std::sync::OnceLock;

use whyoom_explain::probes::process;
use whyoom_launch::notice::{self, Notice};
use whyoom_track::config::Stderr;

use crate::base::arch::Entry;
use crate::base::errno::Errno;
use crate::base::guard;
use crate::base::say::say;
use crate::base::settings::SETTINGS;
use crate::base::threads::before_exit_handlers;
use crate::hooks::cuda::table;
use crate::loader::real::Next;
use crate::watch;
use crate::watch::driver::Driver;

const MOST_DEVICES: u32 = 64;

/// The ids of `whyoom run` and of this process, if this is its command.
static COMMAND: OnceLock<(u32, u32)> = OnceLock::new();

per_thread! {
    static EXEC: usize = 0;
}

pub fn on_load() {
    let Ok(runner) = std::env::var(notice::VARIABLE) else { return };
    before_exit_handlers(last_look, std::process::id() as usize);
    let parent = parent_id();
    // The id alone may be another process's, on another machine or in a container.
    if runner.starts_with(&format!("{parent}@")) && process::identity(parent) == Some(runner) {
        _ = COMMAND.set((parent, std::process::id()));
        notice::send(parent, Notice::Loaded);
    }
}

fn runner() -> Option<u32> {
    COMMAND.get().filter(|&&ids| ids == (parent_id(), std::process::id())).map(|&(runner, _)| runner)
}

/// Gives the function that the call goes on to. It allocates nothing, since a signal handler may call `exec`.
pub fn before_exec(next: &'static Next, entry: &Entry) -> usize {
    // SAFETY: as <unistd.h> declares it.
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    let environment = match next.name.to_bytes() {
        b"execve" | b"execvpe" | b"fexecve" => entry.arguments[2] as *const *const c_char,
        // SAFETY: the call itself is about to read it.
        b"execv" | b"execvp" => unsafe { environ },
        _ => return next.address(),
    };
    // SAFETY: `exec` takes such a list.
    if runner().is_none() || unsafe { has_preload(environment) } {
        return next.address();
    }
    EXEC.set(next.address());
    exec_unwatched as *const () as usize
}

/// # Safety
/// `environment` is null, or C strings up to a null.
unsafe fn has_preload(environment: *const *const c_char) -> bool {
    // SAFETY: an entry is read only after one that is not the null.
    let entry = |index| unsafe { environment.as_ref().and_then(|_| environment.add(index).read().as_ref()) };
    // SAFETY: the caller's promise.
    let mut entries = (0..).map_while(entry).map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes());
    entries.any(|entry| entry.starts_with(b"LD_PRELOAD=") && entry.windows(6).any(|part| part == b"whyoom"))
}

extern "C" fn exec_unwatched(first: usize, second: usize, third: usize) -> c_int {
    let tell = |what| {
        let _errno = Errno::keep();
        runner().inspect(|&runner| notice::send(runner, what));
    };
    tell(Notice::Dropped);
    // SAFETY: the job's own call, passed on. None of the five functions has more arguments.
    let failure =
        unsafe { transmute::<usize, extern "C" fn(usize, usize, usize) -> c_int>(EXEC.get())(first, second, third) };
    tell(Notice::Loaded);
    failure
}

/// It is given the id of the process that registered it: a forked child must not call the driver.
extern "C" fn last_look(pid: usize) {
    if pid == std::process::id() as usize && watch::observe_if_started(|_| ()).is_none() {
        guard::protect(|| {
            if SETTINGS.config.stderr != Stderr::Off && has_used_cuda_unseen() {
                say(&format!(
                    "whyoom: pid {pid} used CUDA, but none of its calls passed through whyoom, so its GPU memory was not \
                     watched. A library that is loaded with RTLD_DEEPBIND, or that calls dlvsym, gets past a preload.\n"
                ));
            }
        });
    }
}

/// These questions neither start the driver nor make a context.
fn has_used_cuda_unseen() -> bool {
    let has_context = |driver: Driver| {
        let mut primaries = (0..MOST_DEVICES).map_while(|device| driver.has_primary_context(device));
        primaries.any(|is_active| is_active) || driver.current_context().is_some()
    };
    table::HOOKS.iter().all(|hook| hook.target(0) == 0) && Driver::find().is_some_and(has_context)
}
