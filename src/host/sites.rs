//! Sums the piles by the line that made them, and follows each line over time.

use std::cmp::Reverse;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heap::Pile;
use super::series::Series;
use crate::ledger::Time;
use crate::report::{Climb, Source};
use crate::stack::Stack;

/// Without Python, this many of the innermost frames tell sites apart. Names are not known yet.
const NATIVE_FRAMES: usize = 8;
const MOST_STACKS: usize = 3;
/// A line that holds nothing is remembered for its earlier peak, unless there are more than this.
const MOST_RECORDS: usize = 2048;
/// To fill one block takes time too, and is no trend unless it goes on for this long.
const SHORTEST_FILL_SECONDS: f64 = 2.0;
const PARTS: u32 = 8;

pub struct SiteNow {
    pub bytes: u64,
    pub count: u64,
    /// `None` for pinned memory.
    pub source: Option<Source>,
    pub is_loading: bool,
    /// Of its samples.
    pub latest: Option<Time>,
    pub climb: Option<Climb>,
    /// The largest few, and the latest. Largest first.
    pub piles: Vec<Pile>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    place: u64,
    is_loading: bool,
    is_pinned: bool,
}

struct Record {
    series: Series,
    /// Bytes and blocks.
    latest: (u64, u64),
    most_allocated: u64,
    times_grown: u32,
}

#[derive(Default)]
pub struct Sites {
    /// By the address of each stack that was live at the last reading.
    places: FxHashMap<usize, (Arc<Stack>, u64, bool)>,
    records: FxHashMap<Key, Record>,
    last_reading: f64,
}

impl Sites {
    /// Largest first.
    pub fn read(&mut self, now: f64, piles: Vec<Pile>) -> Vec<SiteNow> {
        let mut earlier = std::mem::take(&mut self.places);
        let mut groups: FxHashMap<Key, Vec<Pile>> = FxHashMap::default();
        for pile in piles {
            let address = Arc::as_ptr(&pile.stack) as usize;
            let &mut (_, place, is_loading) = self
                .places
                .entry(address)
                .or_insert_with(|| earlier.remove(&address).unwrap_or_else(|| place(&pile.stack)));
            groups.entry(Key { place, is_loading, is_pinned: pile.source.is_none() }).or_default().push(pile);
        }
        if self.records.len() > MOST_RECORDS {
            self.records.retain(|key, _| groups.contains_key(key));
        }
        self.records.iter_mut().filter(|(key, _)| !groups.contains_key(key)).for_each(|(_, it)| it.series.push(now, 0));
        let mut sites: Vec<SiteNow> = groups.into_iter().map(|(key, piles)| self.site(now, key, piles)).collect();
        sites.sort_by_key(|site| Reverse(site.bytes));
        self.last_reading = now;
        sites
    }

    fn site(&mut self, now: f64, key: Key, mut piles: Vec<Pile>) -> SiteNow {
        let sum = |figure: fn(&Pile) -> u64| piles.iter().map(figure).sum::<u64>();
        let (bytes, allocated, count) = (sum(|pile| pile.bytes), sum(|pile| pile.allocated_bytes), sum(|p| p.count));
        let new =
            || Record { series: Series::new(self.last_reading, 0), latest: (0, 0), most_allocated: 0, times_grown: 0 };
        let record = self.records.entry(key).or_insert_with(new);
        let born = || piles.iter().filter_map(|pile| pile.born);
        let (first, latest) = (born().map(|it| it.0).min(), born().map(|it| it.1).max());
        // A job can fill its memory between two readings. Its samples still show that it did so block by block.
        let (bytes_before, count_before) = std::mem::replace(&mut record.latest, (bytes, count));
        if let Some((from, to)) =
            first.zip(latest).map(|(first, latest)| (first.seconds().max(self.last_reading), latest.seconds().min(now)))
            && from < to
            && count >= count_before + u64::from(PARTS)
            && bytes > bytes_before + bytes_before / 4
            && allocated > record.most_allocated
        {
            for share in (1..PARTS).map(|part| f64::from(part) / f64::from(PARTS)) {
                record
                    .series
                    .push(from + (to - from) * share, bytes_before + ((bytes - bytes_before) as f64 * share) as u64);
            }
            record.series.push(to, bytes);
            record.times_grown += PARTS;
        }
        record.series.push(now, bytes);
        record.times_grown += u32::from(allocated > record.most_allocated);
        record.most_allocated = record.most_allocated.max(allocated);
        let is_trend = |climb: &Climb| record.times_grown >= 3 || climb.seconds >= SHORTEST_FILL_SECONDS;
        let climb = record.series.climb(now).filter(is_trend);

        piles.sort_by_key(|pile| Reverse(pile.bytes));
        let newcomer =
            piles.iter().position(|pile| pile.born.map(|it| it.1) == latest).filter(|&index| index >= MOST_STACKS);
        let newcomer = newcomer.filter(|_| climb.is_some()).map(|index| piles.swap_remove(index));
        piles.truncate(MOST_STACKS);
        piles.extend(newcomer);
        SiteNow { bytes, count, source: piles[0].source, is_loading: key.is_loading, latest, climb, piles }
    }
}

fn place(stack: &Arc<Stack>) -> (Arc<Stack>, u64, bool) {
    let line = stack.own_line().or(stack.python.first());
    let native = if line.is_some() { &[] } else { &stack.native[..stack.native.len().min(NATIVE_FRAMES)] };
    let place = BuildHasherDefault::<DefaultHasher>::default().hash_one((line, native));
    (stack.clone(), place, stack.is_loading())
}
