//! What was not measured. A gate that passes such a job is worse than none.

use std::collections::{BTreeMap, BTreeSet};

use whyoom_explain::stored::roll::Signature;
use whyoom_report::words::{counted, process_name};
use whyoom_report::{Loop, Process, Report};

/// Growth takes three rises, after a quarter of the run for warm-up.
const FEWEST_STEPS: u64 = 8;
/// How a report's notes end on a pool whose chunks cannot be seen.
const OPAQUE: &str = "are shown whole.";

pub struct Expectation {
    pub roll: Vec<Signature>,
    /// The user's own count, which replaces the launcher's.
    pub processes: Option<usize>,
    /// The rank of `whyoom check` itself and the count of ranks, where the launcher has started one for each.
    pub own_rank: Option<(u32, usize)>,
}

pub fn is_same(a: &Process, b: &Process) -> bool {
    (&a.host, a.pid) == (&b.host, b.pid)
}

/// `measured` are those of the reports at exit that have memory on a GPU.
pub fn missing(exits: &[&Report], measured: &[&Report], expected: &Expectation) -> Vec<String> {
    let mut unclaimed: BTreeMap<(&str, u32), usize> = BTreeMap::new();
    for exit in exits {
        *unclaimed.entry((&exit.process.host, exit.process.pid)).or_default() += 1;
    }
    let mut gaps = Vec::new();
    for Signature { process, .. } in &expected.roll {
        match unclaimed.get_mut(&(&process.host[..], process.pid)) {
            Some(count @ 1..) => *count -= 1,
            _ => gaps.push(format!(
                "{} used CUDA and left no report. It was killed, left through _exit or exec, or is still running",
                process_name(process)
            )),
        }
    }
    if gaps.is_empty() {
        gaps.extend(too_few(measured, expected));
    }
    gaps
}

fn too_few(measured: &[&Report], expected: &Expectation) -> Option<String> {
    if measured.is_empty() {
        let why = "The job has no use for one, or its launcher dropped LD_PRELOAD or changed WHYOOM_DIR";
        return Some(format!("no process was seen to take memory on a GPU. {why}"));
    }
    if let Some(wanted) = expected.processes {
        let found = counted(measured.len() as u64, "process");
        return (measured.len() < wanted).then(|| format!("{found} took memory on a GPU, and --processes is {wanted}"));
    }
    let ranks: BTreeSet<u32> = measured.iter().filter_map(|exit| exit.process.rank).collect();
    let spanned = (ranks.last()? - ranks.first()?) as usize + 1;
    let started = expected.roll.iter().filter_map(|member| member.ranks).fold(spanned, usize::max);
    let is_one_of_many = ranks.iter().all(|&rank| Some((rank, started)) == expected.own_rank);
    (ranks.len() < started && !is_one_of_many).then(|| {
        format!(
            "only {} of the job's {started} ranks took memory on a GPU that whyoom saw. If that is right, give --processes",
            ranks.len()
        )
    })
}

pub fn has_a_loop(run: &Loop) -> bool {
    run.steps >= FEWEST_STEPS
}

/// A helper process that has no loop and no pile is left alone. A rank with no loop has not run for long enough to tell.
pub fn without_growth(measured: &[&Report]) -> Vec<String> {
    let any_has_a_loop = measured.iter().flat_map(|exit| &exit.loops).any(has_a_loop);
    let gap = |exit: &&Report| {
        let who = process_name(&exit.process);
        if let Some(note) = exit.notes.iter().find(|note| note.ends_with(OPAQUE)) {
            return Some(format!("growth cannot be seen in {who}. {}", note.trim_end_matches('.')));
        }
        let lacks_one = !exit.loops.iter().any(has_a_loop) && (exit.process.rank.is_some() || !any_has_a_loop);
        let too_short = exit.loops.iter().filter(|it| !has_a_loop(it) && (lacks_one || !it.piles.is_empty()));
        let steps = too_short.map(|it| it.steps).max().or(lacks_one.then_some(0))?;
        Some(format!("growth takes {FEWEST_STEPS} steps on a GPU to tell, and {who} had {}", counted(steps, "step")))
    };
    measured.iter().filter_map(gap).collect()
}
