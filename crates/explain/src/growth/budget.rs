//! What has grown over a whole run, for `whyoom check` and `whyoom diff`.

use whyoom_track::ledger::DeviceSnapshot;

use super::excuses::{self, Question, Sifted};
use super::scene::Scene;
use super::trend::Trend;

/// If the run ended now. Each trend is a track's highest climb, and its bytes are what it has grown by.
pub fn growth(device: &DeviceSnapshot) -> Sifted<Trend<'_>> {
    let grown = |track| {
        let trend = Trend::of(device, track, Vec::new());
        let base = if trend.is_swelling { track.climb.first.bytes } else { 0 };
        Trend { bytes: track.climb.last.bytes.saturating_sub(base.max(track.summit.runner_up)), ..trend }
    };
    let trends = device.summits.iter().map(grown).filter(|trend| trend.bytes > 0).collect();
    excuses::on_a_device(trends, &Scene::of(device), Question::Budget)
}
