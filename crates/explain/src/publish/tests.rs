use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use whyoom_report::{Outcome, Report};
use whyoom_track::config::Config;
use whyoom_track::ledger::Ledger;

use super::ending::Exit;
use super::publisher::Publisher;
use crate::occasion::Occasion;
use crate::stored::{self, PrivateFolder};
use crate::testing::{draft_on, failure};

fn publisher(most: usize) -> (Publisher, TempDir) {
    let start = TempDir::new().unwrap();
    (Publisher::new(&Config { max_reports: most, ..Config::default() }, start.path(), PrivateFolder::default()), start)
}

fn publish(publisher: &mut Publisher, occasion: Occasion) -> String {
    publisher.publish(&occasion, false, || draft_on(&Ledger::default(), &occasion))
}

fn use_up_the_time(publisher: &mut Publisher) {
    (publisher.budget.spent, publisher.budget.granted) = (Duration::from_secs(3600), 100);
}

fn logs(start: &TempDir) -> Vec<String> {
    let entries = fs::read_dir(start.path().join("whyoom-reports")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut logs: Vec<String> =
        names.filter_map(|name| Some(name.strip_prefix("node7-5121-rank3-")?.strip_suffix(".log")?.into())).collect();
    logs.sort();
    logs
}

#[test]
fn the_first_and_the_latest_oom_outlast_the_limit() {
    let (mut publisher, start) = publisher(3);
    publish(&mut publisher, Occasion::Signal);
    (1..=4).for_each(|bytes| _ = publish(&mut publisher, Occasion::Oom(failure(bytes))));
    (0..3).for_each(|_| _ = publish(&mut publisher, Occasion::Signal));
    assert_eq!(logs(&start), ["002-oom", "005-oom", "008-signal"]);
}

#[test]
fn repeats_that_were_only_counted_reach_the_file_in_the_end() {
    let (mut publisher, start) = publisher(20);
    publish(&mut publisher, Occasion::Oom(failure(5)));
    use_up_the_time(&mut publisher);
    for _ in 0..6 {
        assert_eq!(
            publisher.publish(&Occasion::Oom(failure(5)), false, || unreachable!("there is no time for it")),
            ""
        );
    }
    publisher.finish(Exit::Status(0));
    let (reports, _) = stored::load_all(start.path());
    assert_eq!(reports.iter().map(|report| report.request.as_ref().unwrap().count).collect::<Vec<_>>(), [7]);
}

#[test]
fn an_earlier_run_with_the_same_pid_is_not_overwritten() {
    let (mut first, start) = publisher(20);
    publish(&mut first, Occasion::Exit);
    publish(&mut Publisher::new(&Config::default(), start.path(), PrivateFolder::default()), Occasion::Signal);
    assert_eq!(logs(&start), ["001-exit", "002-signal"]);
}

#[test]
fn a_withdrawn_report_leaves_nothing() {
    let (mut publisher, start) = publisher(20);
    publish(&mut publisher, Occasion::Oom(failure(5)));
    assert!(publisher.withdraw(|_| true).contains("withdrawn"));
    assert_eq!(fs::read_dir(start.path()).unwrap().count(), 0);
}

#[test]
fn the_fatal_oom_is_last_in_the_folder_and_up_to_date_though_it_folded_into_a_caught_one() {
    let (mut publisher, start) = publisher(20);
    [5, 6].into_iter().for_each(|bytes| _ = publish(&mut publisher, Occasion::Oom(failure(bytes))));
    use_up_the_time(&mut publisher);
    publish(&mut publisher, Occasion::Oom(failure(5)));
    publisher.catch_up(true, |failure| {
        let mut draft = draft_on(&Ledger::default(), &Occasion::Oom(failure.clone()));
        draft.report.notes.push("made again".into());
        draft
    });
    publisher.finish(Exit::UncaughtOom);
    publisher.finish(Exit::Status(1));
    assert_eq!(logs(&start), ["002-oom", "003-oom"]);
    let state = |report: Report| report.request.map(|r| (r.bytes, r.count, r.outcome, report.notes.len()));
    let states: Vec<_> = stored::load_all(start.path()).0.into_iter().filter_map(state).collect();
    assert_eq!(states, [(Some(6), 1, Some(Outcome::Caught), 0), (Some(5), 2, Some(Outcome::Fatal), 1)]);
}

#[test]
fn of_the_ooms_for_which_there_was_no_time_the_last_gets_its_report_in_the_end() {
    let (mut publisher, start) = publisher(20);
    publish(&mut publisher, Occasion::Oom(failure(5)));
    use_up_the_time(&mut publisher);
    for bytes in [6, 7, 8, 8] {
        publisher.publish(&Occasion::Oom(failure(bytes)), false, || unreachable!("there is no time for it"));
    }
    publisher.catch_up(true, |failure| draft_on(&Ledger::default(), &Occasion::Oom(failure.clone())));
    publisher.finish(Exit::Status(1));
    let [_, last] = &stored::load_all(start.path()).0[..] else { panic!("{:?}", logs(&start)) };
    let request = last.request.as_ref().unwrap();
    assert_eq!((request.bytes, request.count, request.outcome), (Some(8), 2, Some(Outcome::Fatal)));
    assert!(last.notes.iter().any(|note| note.starts_with("2 earlier OOMs had no report")), "{:?}", last.notes);
}

#[test]
fn with_nowhere_to_write_only_the_first_log_goes_to_stderr() {
    let config = Config { dir: "/proc/nowhere".into(), ..Config::default() };
    let mut publisher = Publisher::new(&config, Path::new("/"), PrivateFolder::default());
    let said = [5, 6].map(|bytes| publish(&mut publisher, Occasion::Oom(failure(bytes))));
    assert_eq!(said.each_ref().map(|text| text.contains("== The failed request ==")), [true, false]);
    assert!(said[1].contains("out of memory") && !said[1].contains(".log"), "{}", said[1]);
}
