//! Reads many reports at once.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use whyoom_report::{Report, Trigger};

use super::find::find;
use super::load::{LoadError, load};

/// A login node is shared.
const MOST_THREADS: usize = 8;

/// The reports in a file or under a folder, oldest first, and the files that could not be read.
pub fn load_all(path: &Path) -> (Vec<Report>, Vec<LoadError>) {
    let (files, mut errors) = find(path);
    (load_each(&files, &mut errors, |_| {}), errors)
}

/// Oldest first. `after` is given what each file held, or nothing if it could not be read.
pub fn load_each(files: &[PathBuf], errors: &mut Vec<LoadError>, after: impl Fn(&mut [Report]) + Sync) -> Vec<Report> {
    let next = AtomicUsize::new(0);
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < files.len());
        let read = |index: usize| {
            let mut loaded = load(&files[index]);
            after(loaded.as_deref_mut().unwrap_or_default());
            (index, loaded)
        };
        turns.map(read).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(files.len());
    let mut loaded = thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut loaded = work();
        loaded.extend(helpers.into_iter().flat_map(|helper| helper.join().expect("reading a file does not panic")));
        loaded
    });
    loaded.sort_by_key(|&(index, _)| index);
    let mut reports: Vec<Report> = loaded
        .into_iter()
        .filter_map(|(_, loaded)| loaded.map_err(|error| errors.push(error)).ok())
        .flatten()
        .collect();
    reports.sort_by_cached_key(|it| (it.unix_time_ms, matches!(it.trigger, Trigger::Killed | Trigger::Running)));
    reports
}

/// Reads them from its file again.
pub fn restore_chunks(report: &mut Report) -> Result<(), LoadError> {
    let Some(file) = report.file.as_deref().filter(|_| report.host.is_none()) else { return Ok(()) };
    match <[Report; 1]>::try_from(load(file)?) {
        // A running job replaces the report of an OOM that has come again.
        Ok([whole]) if whole.unix_time_ms != report.unix_time_ms => *report = whole,
        Ok([whole]) => *report = Report { findings: std::mem::take(&mut report.findings), ..whole },
        Err(_) => {}
    }
    Ok(())
}
