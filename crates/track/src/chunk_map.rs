//! Lays a pool's live chunks over its regions. The gaps are its free chunks.

use serde::{Deserialize, Serialize};

/// A range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: u64,
    pub bytes: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.start.saturating_add(self.bytes)
    }

    pub fn contains(self, address: u64) -> bool {
        (self.start..self.end()).contains(&address)
    }
}

#[derive(Debug, PartialEq)]
pub struct Tile {
    pub span: Span,
    /// Index of the region; `None` for a live chunk that lies in none.
    pub region: Option<usize>,
    /// Index of the live chunk; `None` for a free one.
    pub live: Option<usize>,
}

/// Both lists are sorted by address. Gaps in neighbouring regions stay apart, since no chunk can span two.
pub fn tile(regions: &[Span], live: &[Span]) -> Vec<Tile> {
    let mut tiles = Vec::with_capacity(live.len() + regions.len());
    let mut live = live.iter().copied().enumerate().peekable();
    for (index, region) in regions.iter().enumerate() {
        let gap = |start: u64, end: u64| {
            (start < end).then(|| Tile { span: Span { start, bytes: end - start }, region: Some(index), live: None })
        };
        let mut covered = region.start;
        while let Some((chunk, span)) = live.next_if(|(_, span)| span.start < region.end()) {
            let is_inside = span.start >= region.start;
            if is_inside {
                tiles.extend(gap(covered, span.start));
            }
            covered = covered.max(span.end());
            tiles.push(Tile { span, region: is_inside.then_some(index), live: Some(chunk) });
        }
        tiles.extend(gap(covered, region.end()));
    }
    tiles.extend(live.map(|(chunk, span)| Tile { span, region: None, live: Some(chunk) }));
    tiles
}

#[cfg(test)]
mod tests {
    use super::*;

    use proptest::prelude::*;

    proptest! {
        /// The model gives every address its owner, and reads the tiles off as runs of equal owners.
        #[test]
        fn tiles_equal_a_model_that_paints_every_address(
            layout in prop::collection::vec((any::<bool>(), prop::collection::vec((any::<bool>(), 1..5u64), 1..6)), 0..8)
        ) {
            let (mut regions, mut live, mut owners) = (vec![], vec![], vec![]);
            for (is_region, pieces) in layout {
                let start = owners.len() as u64;
                for (is_live, bytes) in pieces {
                    let owner = (is_region.then_some(regions.len()), is_live.then_some(live.len()));
                    live.extend(is_live.then_some(Span { start: owners.len() as u64, bytes }));
                    owners.extend((0..bytes).map(|_| owner));
                }
                regions.extend(is_region.then_some(Span { start, bytes: owners.len() as u64 - start }));
            }
            let (mut expected, mut start) = (vec![], 0);
            for run in owners.chunk_by(|a, b| a == b) {
                let span = Span { start, bytes: run.len() as u64 };
                start = span.end();
                if run[0] != (None, None) {
                    expected.push(Tile { span, region: run[0].0, live: run[0].1 });
                }
            }
            prop_assert_eq!(tile(&regions, &live), expected);
        }
    }
}
