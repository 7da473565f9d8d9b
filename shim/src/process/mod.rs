//! What happens to the process as a whole: loading, forks, threads, lookups, jumps, signals and its end.

mod endings;
mod escapes;
mod forks;
mod jumps;
mod load;
mod lookups;
mod parts;
mod questions;
mod redirects;
mod signal;
mod thread_starts;
