//! What has grown over a whole run. Python frees a leak before the exit's report, so each track remembers its highest climb.
//!
//! docs/ci.md defines growth in the same terms.

use super::tracks::{StackTotal, Track, Tracks};

/// By how much each track has grown, if the run ended now.
pub fn growth(tracks: &Tracks) -> Vec<StackTotal> {
    let pile = |track: &Track| {
        let mut summit = track.summit;
        summit.note(&track.climb, &tracks.clock);
        let bytes = summit.bytes.saturating_sub(summit.base.max(summit.runner_up));
        let share = || StackTotal { stack: track.stack.clone(), bytes, count: summit.count };
        (bytes > 0 && summit.is_growth(&tracks.clock)).then(share)
    };
    tracks.iter().filter_map(|(_, track)| pile(track)).collect()
}

pub fn steps(tracks: &Tracks) -> u64 {
    match tracks.clock.backward_calls {
        0 => tracks.iter().map(|(_, track)| track.visits).max().unwrap_or(0),
        calls => calls,
    }
}
