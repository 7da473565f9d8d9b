//! `pinned-growth`: page-locked memory piles up.

use whyoom_report::units::Bytes;
use whyoom_report::words::counted;
use whyoom_report::{Cause, Finding, MemoryKind};

use super::case::{Case, finding};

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
    let found = finding(Cause::PinnedGrowth, true, site.bytes, evidence, fix);
    Some(Finding { location: site.location.clone(), rise: Some(case.rise(&climb)), ..found })
}
