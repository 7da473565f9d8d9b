//! The part of whyoom that needs no unsafe code. Data flows one way:
//!
//! ```text
//! hook -> event -> ledger -> snapshot -> report -> findings -> text, JSON
//! ```
//!
//! The hooks are in the `shim` package.

pub mod cells;
pub mod check;
pub mod chunk_map;
pub mod config;
pub mod diagnose;
pub mod diff;
pub mod framework;
pub mod history;
pub mod holder;
pub mod host;
pub mod job;
pub mod lanes;
pub mod ledger;
pub mod line_table;
pub mod notebook;
pub mod nvml;
pub mod process;
pub mod publish;
pub mod render;
pub mod report;
pub mod secrets;
pub mod shape;
pub mod stack;
pub mod symbols;
pub mod torch;
pub mod units;
pub mod unwind;
