//! Host RAM. docs/host.md describes what is sampled, how the limit is found, and when a report is written.
//!
//! ```text
//! hook -> stride -> heap --+
//! /proc, cgroups ----------+-> monitor -> report without symbols -> alarms -> `host` report
//! the ledger's outline ----+                                     -> state on disk -> `killed` report
//! ```

pub mod alarms;
pub mod cgroup;
pub mod heap;
pub mod limit;
pub mod monitor;
mod pace;
pub mod procfs;
mod series;
mod sites;
pub mod state;
pub mod stride;
pub mod tree;

pub const MIB: u64 = 1 << 20;
