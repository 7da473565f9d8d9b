//! The `whyoom fit` command that gives a job's need exactly.

use whyoom_report::units::MIB;

use super::case::Case;
use crate::secrets::MASK;

const LONGEST_COMMAND: usize = 300;

impl Case<'_> {
    /// `None` where a rehearsal cannot run the job: in a notebook, or with no framework.
    pub fn rehearsal_command(&self) -> Option<String> {
        self.failure.filter(|it| it.framework().is_some() && !it.origin.stack.is_interactive())?;
        let (mib, process) = (self.device.total_bytes? / MIB, &self.report.process);
        let size = if mib % 1024 == 0 { format!("{}GiB", mib / 1024) } else { format!("{mib}MiB") };
        if process.rank.is_some() && self.libraries.job.has_used("/torch/distributed/") | self.sorted.has_buckets() {
            return Some(format!("whyoom fit --gpu {size} --gpus N -- YOUR_LAUNCH_COMMAND"));
        }
        // A command that is masked, or that a terminal could not show, would not run as it is printed.
        let is_whole = |command: &String| {
            command.len() <= LONGEST_COMMAND && !command.contains(MASK) && !command.contains(char::is_control)
        };
        let command = shlex::try_join(process.command.iter().map(String::as_str)).ok().filter(is_whole);
        Some(format!("whyoom fit --gpu {size} -- {}", command.as_deref().unwrap_or("YOUR_COMMAND")))
    }
}
