//! The time of a chunk. The system's clock waits for every instruction before it, so for up to half a millisecond after a
//! reading the processor's counter stands in. Threads can disagree by a little, so nothing that races may be ordered by it.

use whyoom_track::time::Time;

use super::{arch, settings};

const MOST_TICKS: u64 = 1 << 20;
/// Bounds the error where the counter has jumped, as it may when a virtual machine is moved.
const MOST_NANOSECONDS: u64 = 1_000_000;
const FRACTION_BITS: u32 = 32;

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    time: Time,
    /// For this many ticks.
    lasts: u64,
    nanoseconds_per_tick: u64,
}

per_thread! {
    static FIRST: Option<(u64, Time)> = None;
    static LATEST: Reading = Reading { ticks: 0, time: Time(0), lasts: 0, nanoseconds_per_tick: 0 };
}

#[inline]
pub fn about_now() -> Time {
    let Reading { ticks, time, lasts, nanoseconds_per_tick } = LATEST.get();
    match arch::ticks().wrapping_sub(ticks) {
        since if since < lasts => {
            Time(time.0 + (since.wrapping_mul(nanoseconds_per_tick) >> FRACTION_BITS).min(MOST_NANOSECONDS))
        }
        _ => read(),
    }
}

/// The counter is read on the side that makes a delay count as ticks and not as time, so no estimate is in the future.
#[cold]
fn read() -> Time {
    let (before, time, ticks) = (arch::ticks(), settings::now(), arch::ticks());
    let (first_ticks, first_time) = FIRST.get().unwrap_or((before, time));
    FIRST.set(Some((first_ticks, first_time)));
    let span = ticks.saturating_sub(first_ticks);
    let nanoseconds = u128::from(time.0.saturating_sub(first_time.0));
    let nanoseconds_per_tick = ((nanoseconds << FRACTION_BITS) / u128::from(span.max(1))) as u64;
    // A rate holds only for a small part of the span over which it was measured.
    let lasts = if nanoseconds_per_tick == 0 { 0 } else { MOST_TICKS.min(span / 64) };
    LATEST.set(Reading { ticks, time, lasts, nanoseconds_per_tick });
    time
}
