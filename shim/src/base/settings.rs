//! The settings, and the folder and time at which the process started.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use whyoom_explain::probes::process;
use whyoom_explain::stored::PrivateFolder;
use whyoom_track::config::Config;
use whyoom_track::time::Time;

use super::say::say;

pub struct Settings {
    pub config: Config,
    pub start_folder: PathBuf,
    /// For reports.
    pub folder: PathBuf,
    pub private: PrivateFolder,
    pub started: SystemTime,
    clock: Instant,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let (config, complaints) = Config::from_variables(std::env::vars_os());
    for complaint in complaints.iter().filter(|c| !process::parent_has_setting(&c.name, &c.value)) {
        say(&format!("{}\n", complaint.line));
    }
    let start_folder = std::env::current_dir().unwrap_or_default();
    let folder = start_folder.join(&config.dir).components().collect();
    Settings {
        config,
        start_folder,
        folder,
        private: PrivateFolder::of_user(),
        started: SystemTime::now(),
        clock: Instant::now(),
    }
});

pub fn now() -> Time {
    let elapsed = SETTINGS.clock.elapsed();
    Time(elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos()))
}
