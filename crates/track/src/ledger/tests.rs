use proptest::prelude::*;

use super::device::{Alarm, Stats, Thresholds};
use super::event::{Chunk, Context, Device, Event, Handle, Key, Memory, PoolKind, Region};
use super::state::Ledger;
use crate::chunk_map::Span;
use crate::shape;
use crate::testing::{ledger_after, origin, region, take_chunk, take_region};
use crate::time::Time;

fn in_use(ledger: &Ledger, pool: PoolKind) -> u64 {
    ledger.snapshot().devices[&0].pools.get(&pool).map_or(0, |pool| pool.stats.in_use)
}

#[test]
fn a_late_shape_is_taken_only_by_a_chunk_of_just_that_size_that_has_none() {
    let (mut ledger, float32) = (Ledger::default(), 6);
    let chunk = Chunk { padding: Some(216), ..Chunk::new(256, origin(0), None) };
    ledger.apply(Event::ChunkTaken { pool: PoolKind::PyTorch, device: 0, address: 512, chunk, spot: 0 });
    for (address, sizes) in [(512, [3, 3]), (768, [10, 1]), (512, [2, 5]), (512, [5, 2])] {
        ledger.apply(Event::ChunkShaped { address, shape: shape::Shape::new(float32, &sizes).unwrap() });
    }
    let snapshot = ledger.snapshot();
    let shapes: Vec<_> = snapshot.devices[&0].chunks().map(|(_, chunk)| chunk.shape).collect();
    assert_eq!(shapes, [shape::Shape::new(float32, &[2, 5])]);
}

#[test]
fn a_free_that_is_recorded_late_spares_the_next_owner_of_its_address() {
    let ledger = ledger_after([
        take_region(4096, 100, PoolKind::Unpooled, 1),
        take_region(4096, 30, PoolKind::Unpooled, 3),
        Event::Freed { key: Key::Address(4096), began: Time(2) },
    ]);
    assert_eq!(in_use(&ledger, PoolKind::Unpooled), 30);
}

#[test]
fn a_pool_takes_over_a_region_that_another_library_allocated() {
    let ledger = ledger_after([take_region(0, 100, PoolKind::Unpooled, 0), take_chunk(PoolKind::PyTorch, 10, 20)]);
    assert_eq!((in_use(&ledger, PoolKind::Unpooled), in_use(&ledger, PoolKind::PyTorch)), (0, 20));
    assert_eq!(ledger.snapshot().devices[&0].pools[&PoolKind::PyTorch].reserved, 100);
}

#[test]
fn regions_in_which_a_pool_puts_no_chunk_are_in_use() {
    let ledger = ledger_after([take_region(0, 100, PoolKind::PyTorch, 0), take_region(100, 50, PoolKind::PyTorch, 0)]);
    assert_eq!(in_use(&ledger, PoolKind::Unpooled), 150);
}

#[test]
fn pages_merge_within_a_reservation_and_not_across_two() {
    let mut ledger = Ledger::default();
    for page in 0..4 {
        let (handle, span) = (Handle(page), Span { start: page * 10, bytes: 10 });
        if page % 2 == 0 {
            ledger.apply(Event::AddressesReserved { span: Span { bytes: 20, ..span }, time: Time(0) });
        }
        ledger.apply(Event::HandleCreated { handle, region: region(Memory::Device(0), 10, PoolKind::PyTorch, 0) });
        ledger.apply(Event::Mapped { span, handle, time: Time(0) });
    }
    assert_eq!(in_use(&ledger, PoolKind::Unpooled), 40, "nothing is known to be idle before the first chunk");
    ledger.apply(take_chunk(PoolKind::PyTorch, 5, 10));
    let snapshot = ledger.snapshot();
    let spans: Vec<Span> = snapshot.devices[&0].pools[&PoolKind::PyTorch].regions.iter().map(|r| r.0).collect();
    assert_eq!(spans, [Span { start: 0, bytes: 20 }, Span { start: 20, bytes: 20 }]);
}

#[test]
fn the_watermark_counts_chunks_and_not_the_cache_and_sounds_once() {
    let mut ledger = Ledger::default();
    ledger.open(0, Thresholds { watermark: Some(50), ..Thresholds::default() }, None);
    ledger.apply(take_region(0, 1000, PoolKind::PyTorch, 0));
    let mut take = |address| {
        ledger.apply(take_chunk(PoolKind::PyTorch, address, 25));
        ledger.next_alarm()
    };
    assert_eq!([take(0), take(25), take(50), take(75)], [None, None, Some((0, Alarm::Watermark(50))), None]);
}

/// One allocation in the naive model, which keeps a flat list and searches all of it for everything.
#[derive(Default)]
struct Entry {
    device: Device,
    bytes: u64,
    address: Option<u64>,
    is_async: bool,
    context: Option<u64>,
    handle: u64,
    references: u32,
    mapped_at: Vec<u64>,
}

/// Carries out one operation on the model, if the driver would allow it, and returns the ledger's event for it.
/// Context `n` is on device `n % 2`; 0 and 1 are the primary ones.
fn operate(model: &mut Vec<Entry>, (operation, a, b, bytes): (u8, u64, u64, u64), now: u64) -> Option<Event> {
    let (time, began, device) = (Time(now), Time(now), (b % 2) as Device);
    let mut region = region(Memory::Device(device), bytes, PoolKind::Unpooled, now);
    let (address, page) = (a << 20, (100 + b) << 20);
    let with_handle = model.iter().position(|entry| entry.references > 0 && entry.handle == a);
    let at_page = model.iter().position(|entry| entry.mapped_at.contains(&page));
    let is_free = model.iter().all(|entry| entry.address != Some(address));
    let entry = Entry { device, bytes, ..Entry::default() };
    Some(match operation {
        0 | 1 if is_free => {
            model.push(Entry { address: Some(address), context: Some(b), ..entry });
            region.context = Some(Context(b));
            Event::RegionTaken { key: Key::Address(address), region }
        }
        2 if is_free => {
            model.push(Entry { address: Some(address), is_async: true, ..entry });
            Event::ChunkTaken {
                pool: PoolKind::Async,
                device,
                address,
                chunk: Chunk::new(bytes, region.origin, None),
                spot: 0,
            }
        }
        3 => {
            model.retain(|entry| entry.address != Some(address));
            Event::Freed { key: Key::Address(address), began }
        }
        4 if with_handle.is_none() => {
            model.push(Entry { handle: a, references: 1, ..entry });
            Event::HandleCreated { handle: Handle(a), region }
        }
        5 if at_page.is_none() => {
            let entry = &mut model[with_handle?];
            entry.mapped_at.push(page);
            Event::Mapped { span: Span { start: page, bytes: entry.bytes }, handle: Handle(a), time }
        }
        6 => {
            model[with_handle?].references -= 1;
            Event::HandleReleased { handle: Handle(a), began }
        }
        7 => {
            model.iter_mut().for_each(|entry| entry.mapped_at.retain(|at| !(page..page + (2 << 20)).contains(at)));
            Event::Unmapped { span: Span { start: page, bytes: 2 << 20 }, began }
        }
        8 if with_handle == at_page || (with_handle.is_none() && model[at_page?].references == 0) => {
            let entry = &mut model[at_page?];
            (entry.handle, entry.references) = (a, entry.references + 1);
            Event::HandleRetained { handle: Handle(a), address: page, time }
        }
        9 => {
            model.retain(|entry| entry.context != Some(b));
            match b {
                0 | 1 => Event::PrimaryContextReset { device, began },
                _ => Event::ContextDestroyed { context: Context(b), began },
            }
        }
        _ => return None,
    })
}

proptest! {
    #[test]
    fn the_ledger_equals_a_naive_model(operations in prop::collection::vec((0..10u8, 0..6u64, 0..4u64, 1..999u64), 0..200)) {
        let (mut ledger, mut model, mut peaks) = (Ledger::default(), vec![], [0, 0]);
        for (now, operation) in operations.into_iter().enumerate() {
            let Some(event) = operate(&mut model, operation, now as u64) else { continue };
            if let Event::RegionTaken { region: Region { context: Some(context @ Context(2..)), .. }, .. } = event {
                ledger.apply(Event::ContextCreated(context));
            }
            ledger.apply(event);
            model.retain(|entry| entry.address.is_some() || entry.references > 0 || !entry.mapped_at.is_empty());

            let mut snapshot = ledger.snapshot();
            for device in 0..2 {
                let seen = snapshot.devices.remove(&device).unwrap_or_default();
                let on_device = || model.iter().filter(|entry| entry.device == device);
                let place = |e: &Entry| (e.is_async, e.address.or(e.mapped_at.iter().copied().min()), e.bytes);
                let mut expected: Vec<_> = on_device().map(place).collect();
                let chunks = seen.pools.values().flat_map(|pool| &pool.chunks).map(|(at, c)| (true, Some(*at), c.bytes));
                let mut found: Vec<_> = seen.unpooled.iter().map(|(at, r)| (false, *at, r.bytes)).chain(chunks).collect();
                expected.sort();
                found.sort();
                prop_assert_eq!(found, expected);

                let total: u64 = on_device().map(|entry| entry.bytes).sum();
                let peak = &mut peaks[device as usize];
                *peak = total.max(*peak);
                prop_assert_eq!(seen.pools.values().map(|pool| pool.stats.in_use).sum::<u64>(), total);
                prop_assert_eq!(seen.peak, *peak);
            }
        }
    }

    #[test]
    fn a_pools_chunks_and_stats_equal_a_naive_model(operations in prop::collection::vec((0..20u64, 1..100u64), 1..200)) {
        let pool = PoolKind::PyTorch;
        let mut ledger = ledger_after([take_region(0, 2000, pool, 0)]);
        let (mut live, mut sizes, mut totals) = (Vec::<(u64, u64)>::new(), vec![], vec![]);
        for (slot, bytes) in operations {
            let address = slot * 100;
            if let Some(index) = live.iter().position(|chunk| chunk.0 == address) {
                live.remove(index);
                ledger.apply(Event::ChunkReturned { pool, device: 0, address });
            } else {
                live.push((address, bytes));
                sizes.push(bytes);
                ledger.apply(take_chunk(pool, address, bytes));
            }
            totals.push(live.iter().map(|chunk| chunk.1).sum::<u64>());
        }
        let seen = &ledger.snapshot().devices[&0].pools[&pool];
        let mut found: Vec<_> = seen.chunks.iter().map(|(address, chunk)| (*address, chunk.bytes)).collect();
        found.sort();
        live.sort();
        prop_assert_eq!((found, seen.reserved), (live, 2000));
        prop_assert_eq!(seen.stats, Stats {
            in_use: *totals.last().unwrap(),
            max_in_use: *totals.iter().max().unwrap(),
            allocations: sizes.len() as u64,
            max_allocation: *sizes.iter().max().unwrap(),
            refusals: 0,
        });
    }
}
