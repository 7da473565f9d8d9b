//! `pinned-growth`: page-locked memory piles up.

use super::{Case, finding};
use crate::render::counted;
use crate::report::{Finding, MemoryKind};
use crate::units::Bytes;

pub fn find(case: &Case) -> Option<Finding> {
    let (site, climb) = case.climber(MemoryKind::Pinned)?;
    let (bytes, regions) = (Bytes(site.bytes), counted(site.count, "region"));
    let evidence = format!("One line holds {bytes} of pinned memory in {regions}. It {}.", case.rose(&climb));
    let fix = if case.frames(site).any(|frame| frame.module.as_ref().is_some_and(|path| path.contains("/libtorch"))) {
        "Do not keep pinned tensors: keep x.clone(), which is not pinned, or reuse one buffer. PyTorch rounds each up to a \
         power of two and caches it, so give batches few different sizes, or turn pin_memory off."
    } else {
        "Reuse one pinned buffer, or give each back when it is done with (cudaFreeHost, cudaHostUnregister)."
    };
    let found = finding("pinned-growth", true, site.bytes, evidence, fix);
    Some(Finding { location: site.location.clone(), rise: Some(case.rise(&climb)), ..found })
}
