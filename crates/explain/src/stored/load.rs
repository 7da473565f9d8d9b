//! Loads one file: reports, or a state that becomes one.

use std::fmt;
use std::path::{Path, PathBuf};

use whyoom_report::Report;
use whyoom_report::read::{STANDARD_INPUT, has_keys, parse, read_within_limits};

use super::state::{self, StoredState};

#[derive(Debug)]
pub struct LoadError {
    path: PathBuf,
    cause: String,
}

impl LoadError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        LoadError { path: path.into(), cause: cause.to_string() }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name =
            if self.path == Path::new(STANDARD_INPUT) { "standard input".into() } else { self.path.to_string_lossy() };
        write!(f, "{name}: {}", self.cause)
    }
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

/// One report, the array that `whyoom report --format json` prints, or a process's state. Any may be gzipped.
pub fn load(path: &Path) -> Result<Vec<Report>, LoadError> {
    let reports = match has_extension(path, state::EXTENSION) {
        true => StoredState::open(path).map(|found| found.map(|found| found.into_report(None)).into_iter().collect()),
        false => {
            read_within_limits(path).map_err(|error| error.to_string()).and_then(|bytes| match is_a_state(&bytes) {
                true => Ok(vec![StoredState::parse(&bytes, None)?.into_report(None)]),
                false => parse(&bytes),
            })
        }
    };
    let mut reports: Vec<Report> = reports.map_err(|cause| LoadError::new(path, cause))?;
    reports.iter_mut().for_each(|report| report.file = path.is_file().then(|| path.into()));
    Ok(reports)
}

pub fn is_a_state(bytes: &[u8]) -> bool {
    has_keys(bytes, ["identity", "sketch"])
}
