use std::sync::Arc;

use whyoom_report::{Growth, StepKind};
use whyoom_track::ledger::{Alarm, Chunk, Event, Ledger, Node, Origin, PoolKind, Thresholds};
use whyoom_track::stack::Stack;
use whyoom_track::testing::{origin, python};

use super::excuses::{self, Question};
use super::scene::Scene;
use super::trend::{self, Kind};
use super::warning;

const POOL: PoolKind = PoolKind::PyTorch;

/// Plays a job to a ledger, and answers its alarms as the shim does.
struct Job {
    ledger: Ledger,
    lines: Vec<Arc<Stack>>,
    allocations: u64,
    looks: u32,
    warnings: Vec<Growth>,
}

impl Job {
    /// The threshold is 1000 bytes.
    fn new() -> Job {
        let mut ledger = Ledger::default();
        ledger.open(0, Thresholds { growth: Some(1000), total: Some(1_000_000), ..Thresholds::default() }, None);
        let lines = (0..4).map(|line| python(&[("/job/train.py", "main", line)])).collect();
        Job { ledger, lines, allocations: 0, looks: 0, warnings: Vec::new() }
    }

    fn take(&mut self, line: usize, bytes: u64) -> u64 {
        self.allocations += 1;
        let origin = Origin { stack: self.lines[line].clone(), ..origin(self.allocations) };
        let (address, chunk) = (self.allocations << 20, Chunk::new(bytes, origin, None));
        self.ledger.apply(Event::ChunkTaken { pool: POOL, device: 0, address, chunk, spot: 0 });
        if let Some((_, Alarm::Piles(due))) = self.ledger.next_alarm() {
            let growth =
                warning::growth(&self.ledger.snapshot().devices[&0], due, |_| false).map(|warning| warning.growth);
            self.ledger.looked(0, growth.map(|growth| growth.to_bytes - growth.from_bytes));
            self.warnings.extend(growth);
            self.looks += 1;
        }
        address
    }

    fn free(&mut self, address: u64) {
        self.ledger.apply(Event::ChunkReturned { pool: POOL, device: 0, address });
    }

    fn work(&mut self, bytes: u64) {
        let temporary = self.take(0, bytes);
        self.free(temporary);
    }

    fn train(&mut self, bytes: u64) {
        self.work(bytes);
        self.ledger.apply(Event::Backward);
    }

    fn rises(&self) -> Vec<u64> {
        self.warnings.iter().map(|growth| growth.to_bytes - growth.from_bytes).collect()
    }

    /// The kind, the steps and the rate of each.
    fn trends(&self) -> Vec<(Kind, u64, f64)> {
        let snapshot = self.ledger.snapshot();
        let device = &snapshot.devices[&0];
        excuses::on_a_device(trend::measure(device), &Scene::of(device), Question::Holder)
            .growth
            .iter()
            .map(|t| (t.kind, t.steps, t.bytes_per_step))
            .collect()
    }
}

#[test]
fn a_leak_is_reported_at_the_threshold_and_at_each_doubling_however_much_the_steps_vary() {
    let mut job = Job::new();
    for step in 0..500 {
        job.take(1, 10);
        job.train(step * 7919 % 50_000 + 1);
    }
    assert_eq!(job.rises(), [1000, 2000, 4000]);
    assert_eq!((job.warnings[0].steps, job.warnings[0].step_kind), (100, StepKind::Backward));
}

#[test]
fn a_leak_at_every_hundredth_step_is_reported_with_its_rate_for_each_step() {
    let mut job = Job::new();
    for step in 0..30_000 {
        if step % 100 == 0 {
            job.take(1, 5);
        }
        job.train(50);
    }
    assert_eq!((job.rises(), job.trends()), (vec![1000], vec![(Kind::Tensors, 29_801, 0.05)]));
}

#[test]
fn a_leak_that_starts_late_has_its_own_rate() {
    let (mut job, mut latest) = (Job::new(), 0);
    for step in 0..5040 {
        let previous = std::mem::replace(&mut latest, job.take(1, 10));
        if step < 5000 {
            job.free(previous);
        }
        job.train(50);
    }
    assert_eq!(job.trends(), [(Kind::Tensors, 40, 10.0)]);
}

#[test]
fn a_buffer_that_has_levelled_off_is_no_trend_and_is_warned_of_once() {
    let (mut job, mut window) = (Job::new(), std::collections::VecDeque::new());
    for _ in 0..1000 {
        window.push_back(job.take(1, 10));
        if window.len() > 150 {
            job.free(window.pop_front().unwrap());
        }
        job.train(50);
    }
    assert_eq!((job.rises(), job.trends()), (vec![1000], vec![]));
}

#[test]
fn a_climb_that_was_given_back_is_not_looked_at_again() {
    let mut job = Job::new();
    let mut looks = Vec::new();
    for _ in 0..20 {
        let loaded: Vec<u64> = (0..200).map(|_| job.take(1, 50)).collect();
        loaded.into_iter().for_each(|address| job.free(address));
        looks.push(job.looks);
    }
    assert!(job.warnings.is_empty() && looks[0] > 0 && looks[19] == looks[0], "{looks:?}");
}

#[test]
fn a_pile_is_a_graphs_only_while_its_nodes_hold_on() {
    for (is_training, kind) in [(true, Kind::OldGraphs), (false, Kind::UnusedGraphs)] {
        let mut job = Job::new();
        for step in 0..10 {
            let address = job.take(1, 10);
            job.ledger.apply(Event::Saved { node: Node(step), is_new: true, address });
            if is_training { job.train(50) } else { job.work(50) }
        }
        assert_eq!(job.trends(), [(kind, 9, 10.0)]);
        (0..10).for_each(|step| job.ledger.apply(Event::NodeReleased(Node(step))));
        assert_eq!(job.trends(), [(Kind::Tensors, 9, 10.0)]);
    }
}

#[test]
fn a_node_does_not_pin_the_next_chunk_at_the_address_that_it_saved() {
    let mut job = Job::new();
    let address = job.take(1, 10);
    job.ledger.apply(Event::Saved { node: Node(1), is_new: true, address });
    assert_eq!(job.ledger.snapshot().devices[&0].pinned.len(), 1);
    let chunk = Chunk::new(10, origin(99), None);
    job.ledger.apply(Event::ChunkTaken { pool: POOL, device: 0, address, chunk, spot: 0 });
    assert!(job.ledger.snapshot().devices[&0].pinned.is_empty());
}

proptest::proptest! {
    #[test]
    fn variables_that_are_replaced_at_each_step_are_never_a_trend(
        sizes in proptest::collection::vec((1..90_000u64, 1..4usize), 200..400)
    ) {
        let (mut job, mut variables) = (Job::new(), [0; 4]);
        for (bytes, line) in sizes {
            let previous = std::mem::replace(&mut variables[line], job.take(line, bytes));
            job.free(previous);
            job.train(bytes);
        }
        assert_eq!((job.rises(), job.trends()), (vec![], vec![]));
    }
}

#[test]
fn the_design_lists_every_excuse_with_its_meaning() {
    let design = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/growth.md")).unwrap();
    let listed: Vec<&str> = design.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(listed, excuses::EXCUSES.iter().map(|excuse| excuse.name).collect::<Vec<_>>());
    assert!(excuses::EXCUSES.iter().all(|excuse| design.contains(excuse.meaning)));
}
