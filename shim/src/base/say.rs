//! Writes to the job's stderr.

use std::io::{Error, ErrorKind};

use super::safe_io::SafeIo;
use super::stderr;

per_thread! {
    static RELAY: Option<fn(&str)> = None;
}

/// For a thread that does not have the job's stderr.
pub fn relay_through(relay: fn(&str)) {
    RELAY.set(Some(relay));
}

/// Writes to stderr with no lock and no allocation, so a forked child may call it.
pub fn say(text: &str) {
    if let Some(relay) = RELAY.get() {
        return relay(text);
    } else if text.is_empty() || !stderr::is_the_jobs() {
        return;
    }
    let _safe = SafeIo::begin();
    let mut rest = text.as_bytes();
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    while !rest.is_empty() {
        // SAFETY: the pointer and the length are a slice's.
        match usize::try_from(unsafe { libc::write(stderr.fd, rest.as_ptr().cast(), rest.len()) }) {
            Ok(written @ 1..) => rest = &rest[written..],
            Ok(_) => return,
            Err(_) => match Error::last_os_error().kind() {
                ErrorKind::Interrupted => {}
                // SAFETY: one valid entry.
                ErrorKind::WouldBlock if unsafe { libc::poll(&mut stderr, 1, 1000) } > 0 => {}
                _ => return,
            },
        }
    }
}
