//! Reads saved reports. Whatever `load` returns can be drawn without a panic.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde::Deserialize;

use super::{Report, SCHEMA, Trigger};
use crate::host::state::{self, Found};

#[derive(Debug)]
pub struct LoadError {
    path: PathBuf,
    cause: String,
}

impl LoadError {
    fn new(path: &Path, cause: impl ToString) -> Self {
        LoadError { path: path.into(), cause: cause.to_string() }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path.display(), self.cause)
    }
}

/// The reports in a file or under a folder, oldest first, and the files that could not be read.
pub fn load_all(path: &Path) -> (Vec<Report>, Vec<LoadError>) {
    let (mut files, mut errors) = (Vec::new(), Vec::new());
    if path.is_dir() {
        find_files(path, &mut files, &mut errors);
        files.sort();
    } else {
        // The path that the summary prints is the log's.
        let twin = path.with_extension("json");
        let is_log = has_extension(path, "log");
        let file = if is_log && twin.exists() { twin } else { path.into() };
        match file.metadata() {
            Ok(_) => files.push(file),
            Err(error) => errors.push(LoadError::new(path, error)),
        }
    }
    let mut reports: Vec<Report> =
        files.iter().filter_map(|file| load(file).map_err(|error| errors.push(error)).ok()).flatten().collect();
    reports.sort_by_key(|report| (report.unix_time_ms, matches!(report.trigger, Trigger::Killed | Trigger::Running)));
    (reports, errors)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

fn find_files(folder: &Path, files: &mut Vec<PathBuf>, errors: &mut Vec<LoadError>) {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) => return errors.push(LoadError::new(folder, error)),
    };
    for entry in entries.flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find_files(&path, files, errors);
        } else if path.is_file() && (has_extension(&path, "json") || has_extension(&path, state::EXTENSION)) {
            files.push(path);
        }
    }
}

/// One report, the array that `whyoom report --format json` prints, or a process's state.
pub fn load(path: &Path) -> Result<Vec<Report>, LoadError> {
    if has_extension(path, state::EXTENSION) {
        let found = Found::open(path).map_err(|cause| LoadError::new(path, cause))?;
        return Ok(found.map(|found| found.into_report(None)).into_iter().collect());
    }
    let bytes = fs::read(path).map_err(|error| LoadError::new(path, error))?;
    parse(&bytes).map_err(|cause| LoadError::new(path, cause))
}

fn parse(bytes: &[u8]) -> Result<Vec<Report>, String> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let reports = match bytes.trim_ascii_start() {
        [] => return Err("the file is empty".into()),
        [b'{', ..] => serde_json::from_slice(bytes).map(|report| vec![report]),
        [b'[', ..] => serde_json::from_slice(bytes),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err("the file is in UTF-16; save it as UTF-8".into()),
        text if text.starts_with(b"whyoom:") => return Err("this is a report's text; give its .json file".into()),
        _ => return Err("not a whyoom report: it is not a JSON object".into()),
    };
    let reports: Vec<Report> = reports.map_err(|error| explain(bytes, &error))?;
    reports.iter().try_for_each(check)?;
    Ok(reports)
}

fn explain(bytes: &[u8], error: &serde_json::Error) -> String {
    #[derive(Deserialize)]
    struct Head {
        schema: u32,
    }
    match serde_json::from_slice(bytes) {
        Ok(Head { schema: SCHEMA }) => format!("the report is damaged: {error}"),
        Ok(Head { schema }) => unknown_schema(schema),
        Err(_) if error.is_eof() => {
            format!("the file is truncated: it ends after {} bytes, inside its JSON", bytes.len())
        }
        Err(_) if error.is_syntax() => format!("the file is not valid JSON: {error}"),
        Err(_) => format!("not a whyoom report: {error}"),
    }
}

fn unknown_schema(schema: u32) -> String {
    format!("the report has schema {schema}, and this whyoom reads schema {SCHEMA}; a later release may open it")
}

pub fn check(report: &Report) -> Result<(), String> {
    if report.schema != SCHEMA {
        return Err(unknown_schema(report.schema));
    }
    let pools = || report.devices.iter().flat_map(|device| &device.pools).chain(&report.off_device_pools);
    let chunks = || pools().flat_map(|pool| &pool.chunks).chain(&report.pinned).chain(&report.managed);
    let mut stacks = (chunks().filter_map(|chunk| Some(chunk.origin?.stack)))
        .chain(pools().flat_map(|pool| &pool.regions).map(|region| region.origin.stack))
        .chain(report.sites.iter().flat_map(|site| &site.stacks).map(|share| share.stack))
        .chain(report.request.iter().map(|request| request.stack));
    let mut frames =
        report.stacks.iter().flat_map(|stack| stack.python.iter().chain(&stack.native).chain(&stack.location));
    let ledgers = || report.devices.iter().map(|device| &device.ledger);
    let mut sizes = (chunks().map(|chunk| chunk.bytes))
        .chain(pools().filter_map(|pool| pool.reserved_bytes))
        .chain(report.sites.iter().map(|site| site.bytes))
        .chain(ledgers().flat_map(|ledger| &ledger.outside_pools).map(|share| share.bytes))
        .chain(ledgers().flat_map(|ledger| ledger.other_processes.iter().flatten()).filter_map(|other| other.bytes));
    let fault = if stacks.any(|stack| stack >= report.stacks.len()) {
        "it refers to a stack that it does not have"
    } else if frames.any(|&frame| frame >= report.frames.len()) {
        "it refers to a frame that it does not have"
    } else if pools().any(|pool| pool.chunks.iter().any(|chunk| chunk.region.is_some_and(|r| r >= pool.regions.len())))
    {
        "it refers to a region that it does not have"
    } else if chunks().any(|chunk| chunk.requested_bytes > Some(chunk.bytes)) {
        "a chunk is smaller than its request"
    } else if sizes.try_fold(0, u64::checked_add).is_none() {
        "its sizes are beyond any machine"
    } else {
        return Ok(());
    };
    Err(format!("the report is damaged: {fault}"))
}
