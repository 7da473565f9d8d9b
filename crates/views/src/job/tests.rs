use whyoom_explain::occasion::Occasion;
use whyoom_explain::testing::{failure, report_on};
use whyoom_report::{Finding, Outcome, Report, Trigger};
use whyoom_track::ledger::Ledger;

use super::participant::Participant;
use super::runs::{Run, processes, runs};

/// Times are in seconds, and the rank is also the process id.
fn report(rank: u32, trigger: Trigger, started: u64, at: u64) -> Report {
    let occasion = if trigger == Trigger::Oom { Occasion::Oom(failure(1)) } else { Occasion::Exit };
    let mut report = report_on(&Ledger::default(), &occasion);
    (report.process.rank, report.process.pid, report.process.job) = (Some(rank), rank, Some("job".into()));
    Report { trigger, unix_time_ms: at * 1000, seconds: (at - started) as f64, ..report }
}

fn caught(mut report: Report) -> Report {
    report.request.as_mut().unwrap().outcome = Some(Outcome::Caught);
    report
}

fn order(reports: &[Report]) -> Vec<(u32, Trigger)> {
    processes(reports).iter().map(|report| (report.process.pid, report.trigger)).collect()
}

#[test]
fn a_failure_leads_an_earlier_warning_and_an_earlier_oom_that_was_caught() {
    let reports = [
        report(0, Trigger::Growth, 0, 5),
        caught(report(1, Trigger::Oom, 0, 6)),
        report(2, Trigger::Oom, 0, 9),
        report(3, Trigger::Oom, 0, 8),
        report(3, Trigger::Exit, 0, 10),
    ];
    assert_eq!(order(&reports), [(3, Trigger::Oom), (0, Trigger::Growth), (1, Trigger::Oom), (2, Trigger::Oom)]);
}

#[test]
fn a_rank_that_was_killed_for_anothers_oom_does_not_lead_though_its_state_is_older() {
    assert_eq!(order(&[report(0, Trigger::Killed, 0, 9), report(1, Trigger::Oom, 0, 10)])[0].0, 1);
    assert_eq!(order(&[report(0, Trigger::Killed, 0, 5), report(1, Trigger::Oom, 0, 10)])[0].0, 0);
}

#[test]
fn of_those_killed_together_the_one_with_a_finding_leads() {
    let leaking = Report { findings: vec![Finding::default()], ..report(1, Trigger::Killed, 0, 10) };
    assert_eq!(order(&[report(0, Trigger::Killed, 0, 9), leaking])[0].0, 1);
}

#[test]
fn a_kill_speaks_for_a_process_only_if_its_oom_was_long_before() {
    assert_eq!(order(&[report(0, Trigger::Oom, 0, 9), report(0, Trigger::Killed, 0, 40)]), [(0, Trigger::Oom)]);
    assert_eq!(order(&[report(0, Trigger::Oom, 0, 9), report(0, Trigger::Killed, 0, 900)]), [(0, Trigger::Killed)]);
}

#[test]
fn a_restart_is_a_new_run_though_its_names_and_process_ids_are_the_same() {
    let failing = |rank, started| report(rank, Trigger::Oom, started, started + 9);
    let reports = [failing(0, 0), failing(1, 0), failing(1, 20), failing(2, 21), failing(3, 60)];
    let ranks = |run: &Run| run.members.iter().filter_map(Participant::rank).collect::<Vec<_>>();
    assert_eq!(runs(&reports).iter().map(ranks).collect::<Vec<_>>(), [vec![0, 1], vec![1, 2], vec![3]]);
}
