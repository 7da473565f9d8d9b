//! Records a job for the replay in `cargo test`, where a debug build finds a file's name in `_WHYOOM_RECORD`.

use std::path::PathBuf;
use std::sync::Mutex;

use whyoom_explain::recording::{Observed, Recording};
use whyoom_track::ledger::Ledger;

use crate::base::locks::lock;

pub struct Recorder {
    file: Option<PathBuf>,
    observed: Mutex<Vec<(usize, Observed)>>,
}

impl Default for Recorder {
    fn default() -> Recorder {
        let file = cfg!(debug_assertions).then(|| std::env::var_os("_WHYOOM_RECORD")).flatten();
        Recorder { file: file.map(PathBuf::from), observed: Mutex::default() }
    }
}

impl Recorder {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        cfg!(debug_assertions) && self.file.is_some()
    }

    /// The closure gives the length of the journal too.
    #[inline(always)]
    pub fn note(&self, observed: impl FnOnce() -> (usize, Observed)) {
        if self.is_on() {
            let observed = observed();
            lock(&self.observed).push(observed);
        }
    }

    pub fn save(&self, ledger: &Ledger) {
        let Some(file) = self.file.as_ref().filter(|_| self.is_on()) else { return };
        let recording = Recording {
            pid: std::process::id(),
            changes: ledger.journal.changes().into(),
            observed: lock(&self.observed).clone(),
        };
        std::fs::write(file, recording.encode().expect("every field can be encoded"))
            .expect("_WHYOOM_RECORD can be written");
    }
}
