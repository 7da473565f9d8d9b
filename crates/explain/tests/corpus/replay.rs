//! Feeds a recording to a new ledger, and answers its alarms as the shim would.

use std::collections::BTreeMap;
use std::time::SystemTime;

use whyoom_explain::assemble::{self, Observations};
use whyoom_explain::causes::{Draft, Walk};
use whyoom_explain::growth::warning;
use whyoom_explain::holder::Allowance;
use whyoom_explain::occasion::Occasion;
use whyoom_explain::probes::symbols::Symbols;
use whyoom_explain::recording::{Observed, Recording};
use whyoom_report::{Process, Report};
use whyoom_track::ledger::{Alarm, Change, Device, Due, Ledger};
use whyoom_track::time::Time;

pub struct Outcome {
    /// The first early warning.
    pub warning: Option<Report>,
    /// The report on the last OOM.
    pub oom: Option<Report>,
    pub exit: Report,
}

#[derive(Default)]
struct Replay {
    ledger: Ledger,
    observed: Vec<(usize, Observed)>,
    pid: u32,
    /// The count of changes so far.
    position: usize,
    allowance: Allowance,
}

pub fn run(Recording { pid, changes, observed }: Recording) -> Outcome {
    let last_oom = observed.iter().rposition(|(_, observed)| matches!(observed, Observed::Oom { .. }));
    let mut replay = Replay { pid, observed, ..Replay::default() };
    let (mut warning, mut oom) = (None, None);
    for change in changes.into_iter().map(Some).chain([None]) {
        if let Some(index) = last_oom.filter(|&index| replay.observed[index].0 == replay.position) {
            oom = Some(replay.oom(index));
        }
        match change {
            Some(Change::Opened(device, thresholds)) => replay.ledger.open(device, thresholds, None),
            Some(Change::Rescaled(device, thresholds)) => replay.ledger.rescale(device, thresholds),
            Some(Change::Event(event)) => replay.ledger.apply(event),
            None => break,
        }
        replay.position += 1;
        // An alarm that gets no answer is the last.
        if warning.is_none()
            && let Some((device, Alarm::Piles(due))) = replay.ledger.next_alarm()
        {
            warning = replay.look(device, due);
        }
    }
    Outcome { warning, oom, exit: replay.draft(&Occasion::Exit, replay.observations()).report }
}

impl Replay {
    /// Other rules may ask at other moments than the recorded job did, so each question gets the nearest answer.
    fn nearest<'a, T>(&'a self, answer: impl Fn(&'a Observed) -> Option<T>) -> Option<T> {
        let answers = self.observed.iter().filter_map(|(at, it)| Some((at.abs_diff(self.position), answer(it)?)));
        answers.min_by_key(|&(distance, _)| distance).map(|(_, answer)| answer)
    }

    fn look(&mut self, device: Device, due: Due) -> Option<Report> {
        let is_one_graph = self.nearest(|it| if let Observed::IsOneGraph(is_one) = it { Some(*is_one) } else { None });
        let buffers = self.nearest(|it| match it {
            Observed::Buffers { buffers, is_pytorchs } => Some((buffers.clone(), *is_pytorchs)),
            _ => None,
        });
        let (buffers, is_pytorchs) = buffers.unwrap_or_default();
        let found = warning::growth(&self.ledger.snapshot().devices[&device], due, |_| is_one_graph == Some(true));
        match found.filter(|it| {
            !self.allowance.covers(it.risen()) && !it.is_in_buffers(&buffers, is_pytorchs, &mut self.allowance)
        }) {
            Some(warning) => Some(self.draft(&Occasion::Growth(device, warning.growth), self.observations()).report),
            None => {
                self.ledger.looked(device, None);
                None
            }
        }
    }

    fn oom(&self, index: usize) -> Report {
        let Observed::Oom { mut failure, probes, allocator_settings } = self.observed[index].1.clone() else {
            unreachable!("the index is that of an OOM")
        };
        let seen = Observations { probes, allocator_settings, ..self.observations() };
        failure.origin.time = seen.now;
        let mut draft = self.draft(&Occasion::Oom(failure), seen);
        for (_, observed) in &self.observed[index..] {
            match observed {
                Observed::Setup(setup) => *draft.setup() = setup.clone(),
                Observed::Walk { holds, is_unwound } => {
                    draft.diagnose(Some(Walk { holds, survey: None, is_unwound: *is_unwound }));
                }
                _ => {}
            }
        }
        draft.report
    }

    fn observations(&self) -> Observations {
        Observations {
            process: Process { pid: self.pid, ..whyoom_explain::probes::process::current() },
            start_folder: "/recorded".into(),
            started: SystemTime::UNIX_EPOCH,
            now: Time(1000 * (self.position as u64 + 1)),
            probes: BTreeMap::new(),
            notes: Vec::new(),
            allocator_settings: None,
        }
    }

    fn draft(&self, occasion: &Occasion, seen: Observations) -> Draft {
        assemble::build(occasion, self.ledger.snapshot(), seen, &mut Symbols::default())
    }
}
