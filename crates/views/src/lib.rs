//! Views of saved reports: the page, the exports, one answer for many ranks, `diff` and `check`. None touches a live job.

pub mod check;
pub mod diff;
pub mod formats;
pub mod job;
pub mod notebook;
