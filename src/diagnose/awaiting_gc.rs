//! Reference cycles that nothing reaches hold the memory until Python's collector runs.

use super::case::{Case, total};
use crate::holder::Hold;
use crate::render::counted;
use crate::report::Finding;
use crate::units::Bytes;

pub fn find(case: &Case) -> Option<Finding> {
    let blames = case.dead(Hold::Garbage)?;
    let (bytes, tensors) = (Bytes(total(&blames)), counted(blames.len() as u64, "tensor"));
    let evidence = format!(
        "Unreachable reference cycles hold {tensors} with {bytes}. Python's collector counts objects, and does not know \
         that the device is filling."
    );
    let fix = "Break the cycle (a weakref for the reference back, or clear it when done), or call gc.collect() where \
               these objects are dropped.";
    Some(case.blaming("awaiting-gc", &blames, evidence, fix.into()))
}
