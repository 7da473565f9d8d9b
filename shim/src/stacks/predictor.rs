//! Foresees the track of a thread's next chunk. A job's steps repeat, so what followed the last time will follow again, and
//! the thread only has to compare its frames with that trace.
//!
//! A stop is one trace, in one `nn.Module` object, on one device. The tape has the latest stops in the order in which they came.
//! After a wrong guess the stop is found by its hash, and the tape is read on from where that stop last stood.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyoom_track::ledger::{Device, TrackId};
use whyoom_track::stack::Stack;

use super::here::{Here, Told};
use crate::python::Trace;

/// With more of either, all is forgotten. Stops are numbered by a `u16`.
const MOST_STOPS: usize = 1 << u16::BITS;
const MOST_WORDS: usize = 1 << 20;
/// No trace begins with this word.
const FORGOTTEN: usize = usize::MAX;

/// The place of a trace in `Predictor::words`.
#[derive(Clone, Copy)]
struct Kept {
    start: u32,
    length: u16,
    /// Of the frame that calls an `nn.Module`.
    module_depth: Option<u16>,
}

struct Stop {
    trace: Kept,
    module: usize,
    device: Device,
    track: TrackId,
    /// The place on the tape that follows its latest.
    after: u16,
}

#[derive(Default)]
pub struct Predictor {
    /// A ring, with a place for each `u16`. A step with more chunks is foreseen only by its shorter repeats.
    tape: Vec<u16>,
    /// Where the tape is written, and where it is read.
    end: u16,
    cursor: u16,
    stops: Vec<Stop>,
    /// The traces, end to end.
    words: Vec<usize>,
    traces: FxHashMap<usize, Kept>,
    stops_by_place: FxHashMap<(u32, usize, Device), u16>,
    /// The starts of the traces that have a frame of each code object.
    starts_by_code: FxHashMap<usize, Vec<u32>>,
    /// Their addresses are in traces, and must not be reused.
    below: Vec<Arc<Stack>>,
}

impl Predictor {
    /// `None` if the guess was wrong.
    #[inline(always)]
    pub fn foreseen(&mut self, here: &Here, device: Device) -> Option<TrackId> {
        let id = *self.tape.get(usize::from(self.cursor))?;
        let stop = &self.stops[usize::from(id)];
        (self.module(here, stop.trace)? == stop.module && device == stop.device).then_some(())?;
        self.cursor = self.cursor.wrapping_add(1);
        Some(self.pass(id))
    }

    /// `None` if the thread has not been here before.
    pub fn find(&mut self, here: &Here, trace: &Trace, device: Device) -> Option<TrackId> {
        let kept = self.kept(trace)?;
        let id = *self.stops_by_place.get(&self.place(here, kept, device)?)?;
        self.cursor = self.stops[usize::from(id)].after;
        Some(self.pass(id))
    }

    /// The chunks that are made here on this device are on this track.
    pub fn learn(&mut self, here: &Here, trace: &Trace, told: Told, device: Device, track: TrackId) {
        if self.stops.len() == MOST_STOPS || self.words.len() >= MOST_WORDS {
            *self = Predictor::default();
        }
        let id = self.stops.len() as u16;
        let Some(kept) = self.kept(trace).or_else(|| self.keep(here, trace, told)) else { return };
        let Some(place @ (_, module, _)) = self.place(here, kept, device) else { return };
        self.stops_by_place.insert(place, id);
        self.stops.push(Stop { trace: kept, module, device, track, after: 0 });
        self.pass(id);
        self.cursor = self.cursor.wrapping_add(1);
    }

    /// A code object is about to be freed, and another may come to have its address.
    pub fn forget_code(&mut self, address: usize) {
        let starts = self.starts_by_code.remove(&address).into_iter().flatten();
        starts.for_each(|start| self.words[start as usize] = FORGOTTEN);
    }

    #[inline(always)]
    fn pass(&mut self, id: u16) -> TrackId {
        match self.tape.get_mut(usize::from(self.end)) {
            Some(oldest) => *oldest = id,
            None => self.tape.push(id),
        }
        self.end = self.end.wrapping_add(1);
        let stop = &mut self.stops[usize::from(id)];
        stop.after = self.end;
        stop.track
    }

    #[inline(always)]
    fn words(&self, Kept { start, length, .. }: Kept) -> &[usize] {
        &self.words[start as usize..][..length.into()]
    }

    #[inline(always)]
    fn module(&self, here: &Here, kept: Kept) -> Option<usize> {
        here.argument_if_at(self.words(kept), kept.module_depth.map(usize::from))
    }

    fn place(&self, here: &Here, kept: Kept, device: Device) -> Option<(u32, usize, Device)> {
        Some((kept.start, if kept.module_depth.is_some() { self.module(here, kept)? } else { 0 }, device))
    }

    fn kept(&self, trace: &Trace) -> Option<Kept> {
        self.traces.get(&trace.hash()).copied().filter(|&kept| self.words(kept) == trace.words())
    }

    fn keep(&mut self, here: &Here, trace: &Trace, Told { stack, below }: Told) -> Option<Kept> {
        let (start, length) = (self.words.len() as u32, trace.is_short().then_some(trace.words().len() as u16)?);
        let depth = here.thread.zip(stack.module_call).and_then(|(thread, shown)| thread.depth_in_trace(shown));
        let kept = Kept { start, length, module_depth: depth.map(|depth| depth as u16) };
        self.words.extend_from_slice(trace.words());
        self.traces.insert(trace.hash(), kept);
        self.below.extend(below);
        for code in here.thread.into_iter().flat_map(|thread| thread.codes()) {
            let starts = self.starts_by_code.entry(code).or_default();
            starts.extend(Some(start).filter(|_| starts.last() != Some(&start)));
        }
        Some(kept)
    }
}
