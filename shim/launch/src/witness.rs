//! Tells a signal that was sent to `whyoom run` alone from one that the command has got too.
//!
//! Nothing in a signal says whether it was sent to a process, to its group, or to each process of a job in turn, as SLURM and
//! systemd do. So a second child, which does nothing else, stands beside the command and says what it has got.

use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{fs, mem, ptr};

/// How long to wait for a sender that signals a group's processes one by one.
const PATIENCE: Duration = Duration::from_millis(50);
/// A signal that only the witness has got is forgotten after this long.
const MEMORY: Duration = Duration::from_secs(1);

/// A signal and its sender.
type Sighting = [c_int; 2];

pub struct Witness {
    pid: libc::pid_t,
    pipe: c_int,
    unmatched: Vec<(Instant, Sighting)>,
}

impl Witness {
    /// The process must have no other thread, and every signal blocked.
    pub fn start(command_words: usize) -> Option<Witness> {
        let mut ends = [0; 2];
        // SAFETY: the array has room for both ends. With one thread, the child may do anything.
        unsafe {
            let parent = libc::getpid();
            (libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK) == 0).then_some(())?;
            let pid = libc::fork();
            if pid == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                close_all_but(&[ends[1]]);
                hide_the_name(command_words);
                while libc::getppid() == parent {
                    let (mut all, mut info) = mem::zeroed();
                    libc::sigfillset(&mut all);
                    let sighting: Sighting = [libc::sigwaitinfo(&all, &mut info), info.si_pid()];
                    if sighting[0] > 0 && info.si_code <= libc::SI_USER {
                        libc::write(ends[1], sighting.as_ptr().cast(), size_of::<Sighting>());
                    }
                }
                libc::_exit(0);
            }
            libc::close(ends[1]);
            (pid > 0).then_some(Witness { pid, pipe: ends[0], unmatched: Vec::new() })
        }
    }

    pub fn pipe(&self) -> c_int {
        self.pipe
    }

    /// Whether it has got this signal from this sender too.
    pub fn has_got(&mut self, signal: c_int, sender: libc::pid_t) -> bool {
        let began = Instant::now();
        self.unmatched.retain(|(time, _)| time.elapsed() < MEMORY);
        loop {
            let mut sighting: Sighting = [0; 2];
            // SAFETY: the buffer is a local of that size. The pipe gives whole sightings.
            while unsafe { libc::read(self.pipe, sighting.as_mut_ptr().cast(), size_of::<Sighting>()) } > 0 {
                self.unmatched.push((began, sighting));
            }
            if let Some(index) = self.unmatched.iter().position(|&(_, other)| other == [signal, sender]) {
                self.unmatched.remove(index);
                return true;
            }
            // On a busy machine it may have the signal, and be waiting for a core.
            if began.elapsed() > MEMORY || (began.elapsed() > PATIENCE && self.is_asleep() && !self.has_spoken(0)) {
                return false;
            }
            self.has_spoken(10);
        }
    }

    fn has_spoken(&self, milliseconds: c_int) -> bool {
        let mut pipe = libc::pollfd { fd: self.pipe, events: libc::POLLIN, revents: 0 };
        // SAFETY: one valid entry.
        unsafe { libc::poll(&mut pipe, 1, milliseconds) > 0 && pipe.revents & libc::POLLIN != 0 }
    }

    fn is_asleep(&self) -> bool {
        field(&self.pid.to_string(), 3).is_none_or(|state| state != "R" && state != "D")
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // SAFETY: they take numbers alone. It is signalled only while it is a child that has not been waited for.
        unsafe {
            if libc::waitpid(self.pid, ptr::null_mut(), libc::WNOHANG) == 0 {
                libc::kill(self.pid, libc::SIGKILL);
                libc::waitpid(self.pid, ptr::null_mut(), 0);
            }
            libc::close(self.pipe);
        }
    }
}

/// One field of a process's `stat`, numbered as in proc(5), from the third on.
pub fn field(pid: &str, number: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(number - 3).map(String::from)
}

/// `kept` is in order.
pub fn close_all_but(kept: &[c_int]) {
    let mut first = 0;
    for kept in kept.iter().map(|&kept| kept as u32).chain([u32::MAX]) {
        if first < kept {
            // SAFETY: the callers use no other descriptor afterwards.
            unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) };
        }
        first = kept.saturating_add(1);
    }
}

/// `pkill whyoom` must not reach it, while `pkill -f train.py` must, since that reaches the command. So its command line
/// becomes the command's own.
fn hide_the_name(command_words: usize) {
    let own_bytes: usize = std::env::args_os().rev().skip(command_words).map(|word| word.len() + 1).sum();
    // SAFETY: the name is a C string. The kernel says where the arguments start, and nothing reads them after this.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        if let Some(start) = field("self", 48).and_then(|start| start.parse::<usize>().ok()).filter(|&start| start != 0)
        {
            ptr::with_exposed_provenance_mut::<u8>(start).write_bytes(b' ', own_bytes);
        }
    }
}
