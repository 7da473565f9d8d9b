//! What everything else stands on: the guard, locks, thread-locals, memory, settings and the processor.

#[macro_use]
#[path = "arch/x86_64.rs"]
pub mod arch;
#[macro_use]
pub mod per_thread;

pub mod clock;
pub mod errno;
pub mod faults;
pub mod fork;
pub mod guard;
pub mod locks;
pub mod memory;
pub mod per_process;
pub mod safe_io;
pub mod say;
pub mod settings;
pub mod stderr;
pub mod threads;
