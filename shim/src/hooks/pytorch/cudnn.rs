//! PyTorch's search for a cuDNN plan. In healthy jobs it asks for workspaces that it cannot have, catches the OOM and
//! tries a plan that needs less. Such a failure is reported only if the search then gives up, or the job ends on it.

use std::sync::Mutex;

use whyoom_explain::occasion::Failure;

use crate::base::locks::lock;
use crate::base::per_process::PerProcess;
use crate::base::settings::now;
use crate::base::threads::thread_id;
use crate::watch::Watch;

/// The functions under which PyTorch catches an OOM.
const SEARCHERS: [&str; 4] = ["generate_and_filter_plans", "run_conv_plan", "try_plans", "try_configs"];
const GIVEN_UP: &str = "was unable to find an engine";

/// A search can also give up for other reasons than memory, long after a failure that it got over.
const LONGEST_SEARCH_SECONDS: f64 = 10.0;

/// Each thread's latest failure in a search.
#[derive(Default)]
pub struct PlanSearch(Mutex<Vec<Failure>>);

pub static PLAN_SEARCH: PerProcess<PlanSearch> = PerProcess::new();

impl PlanSearch {
    /// Gives the failure back unless it is a search's.
    pub fn hold_back(&self, watch: &Watch, failure: Failure) -> Option<Failure> {
        let is_searcher = |name: &String| SEARCHERS.iter().any(|searcher| name.contains(searcher));
        if !watch.function_names(&failure.origin.stack).iter().any(is_searcher) {
            return Some(failure);
        }
        let mut held = lock(&self.0);
        held.retain(|old| old.origin.thread != thread_id() && is_recent(old));
        held.push(failure);
        None
    }

    /// The failure that lies behind an error with this message, if any.
    pub fn given_up(&self, message: &str) -> Option<Failure> {
        let mut held = lock(&self.0);
        let index = held.iter().position(|old| message.contains(GIVEN_UP) && old.origin.thread == thread_id())?;
        let failure = Some(held.swap_remove(index)).filter(is_recent)?;
        Some(Failure { message: Some(message.into()), ..failure })
    }

    pub fn take(&self) -> Option<Failure> {
        lock(&self.0).extract_if(.., |old| old.origin.thread == thread_id()).last().filter(is_recent)
    }
}

fn is_recent(failure: &Failure) -> bool {
    now().seconds() - failure.origin.time.seconds() < LONGEST_SEARCH_SECONDS
}
