//! Under `whyoom run`, notices the ways in which a job gets out of the shim's sight.

use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::os::unix::process::parent_id;
use std::sync::OnceLock;

use whyoom_explain::probes::process;
use whyoom_launch::notice::{self, Notice};
use whyoom_track::config::Stderr;

use crate::arch::Entry;
use crate::cuda::driver::Driver;
use crate::cuda::table;
use crate::loader::Next;
use crate::settings::SETTINGS;
use crate::unnoticed::{Errno, say};
use crate::watch;

const MOST_DEVICES: u32 = 64;

/// The ids of `whyoom run` and of this process, if this is its command.
static COMMAND: OnceLock<(u32, u32)> = OnceLock::new();

per_thread! {
    static EXEC: usize = 0;
}

thread_local! {
    /// `exit` drops the thread's locals before it runs any handler, such as the one that shuts the driver down.
    static LAST_LOOK: LastLook = LastLook(std::process::id());
}

pub fn on_load() {
    let Ok(runner) = std::env::var(notice::VARIABLE) else { return };
    LAST_LOOK.with(|_| ());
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

/// With the id of the process that made it: a forked child must not call the driver.
struct LastLook(u32);

impl Drop for LastLook {
    fn drop(&mut self) {
        if self.0 == std::process::id() && watch::observe_if_started(|_| ()).is_none() {
            watch::protect(|| {
                if SETTINGS.config.stderr != Stderr::Off && has_used_cuda_unseen() {
                    say(&format!(
                        "whyoom: pid {} used CUDA, but none of its calls passed through whyoom, so its GPU memory was not \
                         watched. A library that is loaded with RTLD_DEEPBIND, or that calls dlvsym, gets past a preload.\n",
                        self.0
                    ));
                }
            });
        }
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
