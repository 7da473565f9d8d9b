//! An earlier exception's traceback keeps its frames, and they keep their tensors.

use super::case::{Case, total};
use crate::holder::Hold;
use crate::render::counted;
use crate::report::Finding;
use crate::units::Bytes;

pub fn find(case: &Case) -> Option<Finding> {
    let blames = case.dead(Hold::Exception)?;
    let (bytes, tensors) = (Bytes(total(&blames)), counted(blames.len() as u64, "tensor"));
    let evidence = format!("Only the frames in an earlier exception's traceback keep {tensors} alive, with {bytes}.");
    let fix = "Retry after the except block has ended, and not inside it. Keep str(error) and not the exception, or call \
               traceback.clear_frames(error.__traceback__).";
    Some(case.blaming("held-by-exception", &blames, evidence, fix.into()))
}
