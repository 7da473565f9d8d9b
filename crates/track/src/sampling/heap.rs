//! The sampled blocks that are live. There are never more than a fixed number, however large the heap.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use rustc_hash::FxHashMap;
use whyoom_report::Source;

use super::stride::Random;
use crate::stack::Stack;
use crate::time::Time;

pub const NARROWEST: u64 = 256 << 10;
const MOST_SAMPLES: usize = 8192;
/// Over all the stacks that samples keep alive.
const MOST_FRAMES: usize = 100_000;
/// A smaller block is taken to be resident.
const SMALLEST_PROBED: u64 = 32 << 10;

const HUGE: u64 = 8 << 20;

/// Strata widen, up to this, while samples come faster than `MOST_IN_A_WINDOW`: a sample costs far more than a `malloc`.
const WIDEST_FOR_SPEED: u64 = 16 << 20;
const WINDOW_NANOSECONDS: u64 = 5_000_000;
const MOST_IN_A_WINDOW: u64 = 100;

/// Tells `free`, with no lock, that a block was never sampled. It counts the samples by a hash of their addresses.
#[repr(C)]
pub struct Filter {
    /// Which counters are not zero. `free` reads only this, which is small enough to stay in the cache.
    bits: [AtomicU64; COUNTERS / 64],
    counters: [AtomicU8; COUNTERS],
}

const COUNTERS: usize = 1 << 16;

impl Filter {
    /// Blocks that are 16 bytes apart get bits that are next to each other, so a job's busy blocks share a few cache lines. The
    /// 17 spreads those that are whole pages apart.
    pub const MULTIPLIER: u32 = 4096 + 17;

    #[allow(clippy::new_without_default)]
    pub const fn new() -> Filter {
        Filter { bits: [const { AtomicU64::new(0) }; COUNTERS / 64], counters: [const { AtomicU8::new(0) }; COUNTERS] }
    }

    #[inline(always)]
    fn hash(address: usize) -> usize {
        ((address as u32).wrapping_mul(Self::MULTIPLIER) >> 16) as usize
    }

    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        let hash = Self::hash(address);
        self.bits[hash / 64].load(Relaxed) >> (hash % 64) & 1 == 1
    }

    /// Only under the heap's lock. A counter that is full stays so, and one whose bit is clear counts as zero.
    fn count(&self, address: usize, change: i8) {
        let hash = Self::hash(address);
        let before = if self.may_hold(address) { self.counters[hash].load(Relaxed) } else { 0 };
        let count = if before == u8::MAX { before } else { before.saturating_add_signed(change) };
        let (word, bit) = (&self.bits[hash / 64], 1 << (hash % 64));
        self.counters[hash].store(count, Relaxed);
        word.store(if count > 0 { word.load(Relaxed) | bit } else { word.load(Relaxed) & !bit }, Relaxed);
    }

    pub fn clear(&self) {
        self.bits.iter().for_each(|word| word.store(0, Relaxed));
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub bytes: u64,
    /// The bytes that it stands for.
    weight: u64,
    pub source: Source,
    stack: Arc<Stack>,
    born: Time,
    /// The share of it that was resident, and when.
    probed: Option<(f32, Time)>,
}

impl Sample {
    pub fn new(source: Source, bytes: u64, weight: u64, stack: Arc<Stack>, born: Time) -> Sample {
        let probed = (bytes < SMALLEST_PROBED).then_some((1.0, born));
        Sample { bytes, weight, source, stack, born, probed }
    }

    fn part(&self, bytes: u64) -> Sample {
        let weight = (self.weight as f64 * bytes as f64 / self.bytes as f64) as u64;
        Sample { bytes, weight, probed: None, ..self.clone() }
    }
}

/// What one stack holds. The figures are estimates, except for pinned and device memory.
#[derive(Clone, Debug)]
pub struct StackSamples {
    pub stack: Arc<Stack>,
    /// `None` where it is not from the heap.
    pub source: Option<Source>,
    /// Resident.
    pub bytes: u64,
    /// The most that one block has resident. It is no estimate, and 0 where it is not from the heap.
    pub largest_block: u64,
    pub allocated_bytes: u64,
    pub count: u64,
    /// The times of its first and its latest sample.
    pub born: Option<(Time, Time)>,
    pub huge: Huge,
}

/// The blocks of `HUGE` bytes or more.
#[derive(Clone, Copy, Debug, Default)]
pub struct Huge {
    pub count: u64,
    pub bytes: u64,
    pub latest: Time,
}

/// A sample whose residency is to be found out.
#[derive(Clone, Copy)]
pub struct Probe {
    pub address: usize,
    pub bytes: u64,
    /// `None` if it never was.
    pub latest: Option<Time>,
    born: Time,
}

pub struct Heap {
    filter: &'static Filter,
    blocks: FxHashMap<usize, Sample>,
    /// Any part of one may be unmapped.
    maps: BTreeMap<usize, Sample>,
    /// The bytes that the live samples stand for, resident or not.
    pub live: u64,
    /// The bytes that all the samples of the run have stood for.
    pub taken: u64,
    /// The part of `live` that is CPython's objects.
    pub objects: u64,
    /// The stack of the latest sample, whose block may have been freed.
    pub latest_stack: Option<Arc<Stack>>,
    for_room: u64,
    for_speed: u64,
    window: (Time, u64),
    random: Random,
}

impl Heap {
    pub fn new(filter: &'static Filter, seed: u64) -> Heap {
        Heap {
            filter,
            blocks: FxHashMap::default(),
            maps: BTreeMap::new(),
            live: 0,
            taken: 0,
            objects: 0,
            latest_stack: None,
            for_room: NARROWEST,
            for_speed: NARROWEST,
            window: Default::default(),
            random: Random(seed),
        }
    }

    /// The mean count of bytes between two samples from now on.
    pub fn width(&self) -> u64 {
        self.for_room.max(self.for_speed)
    }

    pub fn add(&mut self, address: usize, sample: Sample) {
        self.taken += sample.weight;
        self.latest_stack = Some(sample.stack.clone());
        self.keep_pace(sample.born);
        self.insert(address, sample);
        while self.blocks.len() + self.maps.len() > MOST_SAMPLES {
            self.thin();
        }
    }

    pub fn insert(&mut self, address: usize, sample: Sample) {
        match sample.source.is_map() {
            true => self.unmap(address, sample.bytes),
            false => _ = self.remove(address),
        }
        self.live += sample.weight;
        self.objects += if sample.source == Source::Python { sample.weight } else { 0 };
        if sample.source.is_map() {
            self.maps.insert(address, sample);
        } else {
            self.filter.count(address, 1);
            self.blocks.insert(address, sample);
        }
    }

    pub fn remove(&mut self, address: usize) -> Option<Sample> {
        let sample = self.blocks.remove(&address)?;
        self.filter.count(address, -1);
        self.live -= sample.weight;
        self.objects -= if sample.source == Source::Python { sample.weight } else { 0 };
        Some(sample)
    }

    pub fn map_at(&self, address: usize) -> Option<Source> {
        let (start, map) = self.maps.range(..=address).next_back()?;
        (address - start < map.bytes as usize).then_some(map.source)
    }

    pub fn unmap(&mut self, start: usize, bytes: u64) {
        let end = start.saturating_add(bytes as usize);
        while let Some((&first, map)) = self.maps.range(..end).next_back()
            && let last = first + map.bytes as usize
            && last > start
            && let Some(map) = self.maps.remove(&first)
        {
            self.live -= map.weight;
            for (from, to) in [(first, start), (end, last)].into_iter().filter(|(from, to)| from < to) {
                let part = map.part((to - from) as u64);
                self.live += part.weight;
                self.maps.insert(from, part);
            }
        }
    }

    /// Their frees may no longer be seen.
    pub fn forget_objects(&mut self) {
        let objects = self.blocks.iter().filter(|(_, sample)| sample.source == Source::Python);
        objects.map(|(&address, _)| address).collect::<Vec<_>>().into_iter().for_each(|at| _ = self.remove(at));
    }

    fn keep_pace(&mut self, now: Time) {
        let (began, count) = (self.window.0, self.window.1 + 1);
        let windows = now.0.saturating_sub(began.0) / WINDOW_NANOSECONDS;
        self.window = if windows > 0 || count > MOST_IN_A_WINDOW { (now, 0) } else { (began, count) };
        if count > MOST_IN_A_WINDOW {
            self.for_speed = (2 * self.width()).min(WIDEST_FOR_SPEED);
        } else if windows > 0 {
            let slack = (windows * MOST_IN_A_WINDOW / 2 / count).max(1);
            self.for_speed = (self.for_speed >> slack.ilog2()).max(NARROWEST);
        }
    }

    /// Doubles the width. A lighter sample is kept by chance, and then stands for the whole width, so nothing is biased.
    fn thin(&mut self) {
        self.for_room *= 2;
        let samples: Vec<(usize, Sample)> = self.blocks.drain().chain(std::mem::take(&mut self.maps)).collect();
        (self.live, self.objects) = (0, 0);
        for (address, sample) in samples {
            let is_block = !sample.source.is_map();
            if self.random.below(self.for_room) < sample.weight {
                self.insert(address, Sample { weight: sample.weight.max(self.for_room), ..sample });
            }
            // Last, so that the counter of a sample that stays never reads as zero.
            if is_block {
                self.filter.count(address, -1);
            }
        }
    }

    fn samples(&self) -> impl Iterator<Item = (&usize, &Sample)> {
        self.blocks.iter().chain(&self.maps)
    }

    /// The address, the size, the weight and the stack of each.
    pub fn live_blocks(&self) -> impl Iterator<Item = (u64, u64, u64, Arc<Stack>)> {
        self.samples().map(|(&address, sample)| (address as u64, sample.bytes, sample.weight, sample.stack.clone()))
    }

    /// Those whose residency may have changed, the longest ago first. Only a map's pages can be given back.
    pub fn probes(&self) -> Vec<Probe> {
        let may_change = |sample: &Sample| sample.source.is_map() || sample.probed.is_none_or(|it| it.0 < 1.0);
        let probe = |(&address, &Sample { bytes, probed, born, .. }): (&usize, &Sample)| Probe {
            address,
            bytes,
            latest: probed.map(|(_, time)| time),
            born,
        };
        let mut probes: Vec<Probe> = self.samples().filter(|(_, sample)| may_change(sample)).map(probe).collect();
        probes.sort_by_key(|probe| probe.latest);
        probes
    }

    /// A few blocks that may be being filled just now.
    pub fn newest_probes(&self, now: Time) -> Vec<Probe> {
        let mut probes = self.probes();
        probes.retain(|probe| now.seconds() - probe.born.seconds() < 2.0 && self.blocks.contains_key(&probe.address));
        probes.sort_by_key(|probe| std::cmp::Reverse(probe.born));
        probes.truncate(4);
        probes
    }

    pub fn probed(&mut self, probe: Probe, share: f32, now: Time) {
        let samples = [self.blocks.get_mut(&probe.address), self.maps.get_mut(&probe.address)];
        for sample in samples.into_iter().flatten().filter(|it| (it.born, it.bytes) == (probe.born, probe.bytes)) {
            sample.probed = Some((share, now));
        }
    }

    /// A sample that has not been probed yet counts for nothing. This also fits the width to the room that is left.
    ///
    /// What lies in `pinned`, which is in order, is left to the ledger: a job may register memory from `malloc` with CUDA.
    pub fn piles(&mut self, pinned: &[Range<u64>]) -> Vec<StackSamples> {
        let mut piles: FxHashMap<(*const Stack, Source), StackSamples> = FxHashMap::default();
        for (&address, sample) in self.samples() {
            let share_pinned = share_within(address as u64, sample.bytes, pinned);
            if share_pinned >= 1.0 {
                continue;
            }
            let share = (f64::from(sample.probed.map_or(0.0, |(share, _)| share)) - share_pinned).max(0.0);
            let pile = piles.entry((Arc::as_ptr(&sample.stack), sample.source)).or_insert_with(|| StackSamples {
                stack: sample.stack.clone(),
                source: Some(sample.source),
                bytes: 0,
                largest_block: 0,
                allocated_bytes: 0,
                count: 0,
                born: Some((sample.born, sample.born)),
                huge: Huge::default(),
            });
            if sample.bytes >= HUGE {
                let Huge { count, bytes, latest } = pile.huge;
                pile.huge = Huge { count: count + 1, bytes: bytes + sample.bytes, latest: latest.max(sample.born) };
            }
            pile.bytes += (sample.weight as f64 * share) as u64;
            pile.largest_block = pile.largest_block.max((sample.bytes as f64 * share) as u64);
            pile.allocated_bytes += sample.weight;
            pile.count += (sample.weight + sample.bytes / 2) / sample.bytes.max(1);
            pile.born = pile.born.map(|(first, latest)| (first.min(sample.born), latest.max(sample.born)));
        }
        let frames: usize = piles.values().map(|pile| pile.stack.depth()).sum();
        if frames > MOST_FRAMES {
            self.thin();
        } else if frames < MOST_FRAMES / 4 && self.blocks.len() + self.maps.len() < MOST_SAMPLES / 4 {
            self.for_room = (self.for_room / 2).max(NARROWEST);
        }
        piles.into_values().collect()
    }
}

fn share_within(start: u64, bytes: u64, ranges: &[Range<u64>]) -> f64 {
    let (end, first) = (start.saturating_add(bytes), ranges.partition_point(|range| range.end <= start));
    let touching = ranges[first..].iter().take_while(|range| range.start < end);
    touching.map(|range| range.end.min(end).saturating_sub(range.start.max(start))).sum::<u64>() as f64
        / bytes.max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sampling::stride;
    use crate::testing::python;

    fn heap() -> Heap {
        Heap::new(Box::leak(Box::new(Filter::new())), 7)
    }

    fn sample(source: Source, bytes: u64, weight: u64, seconds: u64) -> Sample {
        Sample::new(source, bytes, weight, python(&[]), Time(seconds * 1_000_000_000))
    }

    #[test]
    fn a_huge_heap_keeps_few_samples_and_the_right_total_and_every_free_is_seen() {
        let mut heap = heap();
        let addresses = || (1..=200_000).map(|index| index * 4096);
        let mut stride = stride::Stride::default();
        for address in addresses() {
            let weight = stride.take(NARROWEST, heap.width(), || 1);
            (weight > 0).then(|| heap.add(address, sample(Source::Malloc, NARROWEST, weight, address as u64)));
        }
        assert!(heap.blocks.len() <= MOST_SAMPLES);
        assert!(heap.live.abs_diff(200_000 * NARROWEST) < 200_000 * NARROWEST / 25);
        let filter = heap.filter;
        addresses().filter(|&at| filter.may_hold(at)).for_each(|at| _ = heap.remove(at));
        assert_eq!((heap.live, addresses().any(|at| filter.may_hold(at))), (0, false));
    }

    #[test]
    fn unmapping_takes_only_the_part_that_it_covers() {
        let mut heap = heap();
        heap.add(1000, sample(Source::Mmap, 1000, 1000, 1));
        heap.add(2000, sample(Source::Mmap, 1000, 4000, 2));
        heap.unmap(1200, 100);
        heap.unmap(1900, 600);
        let left: Vec<_> = heap.maps.iter().map(|(&start, map)| (start, map.bytes, map.weight)).collect();
        assert_eq!((left, heap.live), (vec![(1000, 200, 200), (1300, 600, 600), (2500, 500, 2000)], 2800));
    }

    #[test]
    fn strata_widen_in_a_burst_and_narrow_after_it() {
        let mut heap = heap();
        (0..1000).for_each(|_| heap.add(16, sample(Source::Malloc, 100, NARROWEST, 1)));
        assert_eq!(heap.width(), WIDEST_FOR_SPEED);
        heap.add(16, sample(Source::Malloc, 100, NARROWEST, 2));
        assert_eq!(heap.width(), NARROWEST);
    }

    #[test]
    fn only_what_is_resident_counts() {
        let mut heap = heap();
        heap.add(4096, sample(Source::Malloc, 8 << 20, 8 << 20, 1));
        let [probe] = heap.probes()[..] else { panic!() };
        heap.probed(probe, 0.25, Time(5));
        assert_eq!(
            heap.piles(&[]).iter().map(|p| (p.bytes, p.allocated_bytes)).collect::<Vec<_>>(),
            [(2 << 20, 8 << 20)]
        );
    }

    #[test]
    fn what_is_pinned_is_left_out() {
        let mut heap = heap();
        heap.add(1000, sample(Source::Malloc, 1000, 4000, 1));
        let mut bytes = |pinned: &[Range<u64>]| heap.piles(pinned).iter().map(|pile| pile.bytes).collect::<Vec<_>>();
        assert_eq!(bytes(&[0..1000, 2000..3000]), [4000]);
        assert_eq!(bytes(&[0..10, 900..1250, 1500..1750, 5000..6000]), [2000]);
        assert!(bytes(&[0..10, 1000..2000]).is_empty());
    }
}
