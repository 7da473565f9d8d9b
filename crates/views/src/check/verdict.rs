//! Holds the figures of each process against the budget.

use std::cmp::Reverse;

use whyoom_report::{Device, Loop, Report, Trigger};
use whyoom_track::config::Level;

use super::coverage::{self, Expectation};

/// For each process on each GPU. A percentage is of the device's total.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub peak: Option<Level>,
    pub growth: Option<Level>,
}

/// One process on one GPU.
pub struct Measure<'a> {
    pub exit: &'a Report,
    pub device: &'a Device,
    pub bytes: u64,
    pub limit: u64,
}

impl<'a> Measure<'a> {
    pub fn is_over(&self) -> bool {
        self.bytes > self.limit
    }

    pub fn run(&self) -> Option<&'a Loop> {
        run_of(self.exit, self.device)
    }

    /// The process's latest report of this kind on the device.
    pub fn latest<'b>(&self, trigger: Trigger, reports: &'b [Report]) -> Option<&'b Report> {
        let is_on_it = |report: &&Report| (report.trigger, report.device) == (trigger, Some(self.device.index));
        reports.iter().filter(is_on_it).rfind(|report| coverage::is_same(&report.process, &self.exit.process))
    }
}

pub struct Verdict<'a> {
    /// The furthest over budget first, as are `growths`.
    pub peaks: Vec<Measure<'a>>,
    pub growths: Vec<Measure<'a>>,
    pub processes: usize,
    /// A sentence for each thing that was not measured.
    pub gaps: Vec<String>,
}

impl Verdict<'_> {
    pub fn is_over(&self) -> bool {
        self.peaks.iter().chain(&self.growths).any(Measure::is_over)
    }
}

fn run_of<'a>(exit: &'a Report, device: &Device) -> Option<&'a Loop> {
    exit.loops.iter().find(|run| run.device == device.index)
}

pub fn judge<'a>(reports: &'a [Report], budget: Budget, expected: &Expectation) -> Verdict<'a> {
    let exits: Vec<&Report> = reports.iter().filter(|report| report.trigger == Trigger::Exit).collect();
    let is_on_a_gpu = |exit: &&Report| exit.devices.iter().any(|device| device.peak_in_use_bytes > 0);
    let measured: Vec<&Report> = exits.iter().copied().filter(is_on_a_gpu).collect();
    let mut gaps = coverage::missing(&exits, &measured, expected);
    if budget.growth.is_some() {
        gaps.extend(coverage::without_growth(&measured));
    }
    let mut measure = |level: Option<Level>, amount: fn(&Report, &Device) -> Option<u64>| {
        let mut measures = Vec::new();
        for (exit, device) in measured.iter().flat_map(|&exit| exit.devices.iter().map(move |device| (exit, device))) {
            let Some((level, bytes)) = level.zip(amount(exit, device)) else { continue };
            match level.of(device.total_bytes) {
                Some(limit) => measures.push(Measure { exit, device, bytes, limit }),
                None => gaps.push(format!("the size of GPU {} is not known, so no percentage of it is", device.index)),
            }
        }
        measures.sort_by_key(|it| Reverse(i128::from(it.bytes) - i128::from(it.limit)));
        measures
    };
    let peaks = measure(budget.peak, |_, device| Some(device.peak_in_use_bytes));
    let growths = measure(budget.growth, |exit, device| {
        run_of(exit, device).filter(|run| coverage::has_a_loop(run)).map(Loop::growth_bytes)
    });
    Verdict { peaks, growths, processes: measured.len(), gaps }
}
