//! Reference cycles that nothing reaches hold the memory until Python's collector runs.

use whyoom_report::units::Bytes;
use whyoom_report::words::counted;
use whyoom_report::{Cause, Finding};

use super::case::{Case, total};
use crate::holder::Hold;

pub fn find(case: &Case) -> Option<Finding> {
    let blames = case.dead(Hold::Garbage)?;
    let (bytes, tensors) = (Bytes(total(&blames)), counted(blames.len() as u64, "tensor"));
    let evidence = format!(
        "Unreachable reference cycles hold {tensors} with {bytes}. Python's collector counts objects, and does not know \
         that the device is filling."
    );
    let fix = "Break the cycle (a weakref for the reference back, or clear it when done), or call gc.collect() where \
               these objects are dropped.";
    Some(case.blaming(Cause::AwaitingGc, &blames, evidence, fix.into()))
}
