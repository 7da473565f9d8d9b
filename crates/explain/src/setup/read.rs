//! Puts a job's setup together from the objects that a walk has reached.

use std::time::Instant;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::model::Model;
use super::objects::{Inspector, Objects};
use super::optimisers::Optimiser;
use super::settings::{Reading, Settings};
use crate::holder::Object;
use crate::probes::torch::Reader;

const MOST_MODULES: usize = 100_000;
const BYTES_FOR_A_MODULE: usize = 2000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// Otherwise it is empty, and says nothing of the job.
    pub is_read: bool,
    pub model: Model,
    /// No weight is in two of them.
    pub optimisers: Vec<Optimiser>,
    pub settings: Settings,
    pub is_grad_enabled: bool,
}

impl Setup {
    /// `objects` are those that the job can still reach. `None` where the time or the `bytes` do not suffice.
    pub fn read<'a>(
        python: &dyn Objects,
        objects: impl Iterator<Item = Object>,
        readings: impl Iterator<Item = &'a Reading>,
        deadline: Instant,
        bytes: Option<usize>,
    ) -> Option<Setup> {
        let module = python.imported("torch.nn.modules.module", "Module")?;
        let optimiser = python.imported("torch.optim.optimizer", "Optimizer");
        let is_optimiser = |object| optimiser.is_some_and(|class| python.is_instance(object, class));
        let wanted = objects.filter(|&object| python.is_instance(object, module) || is_optimiser(object));
        let (optimisers, modules): (Vec<Object>, Vec<Object>) = wanted.partition(|&object| is_optimiser(object));
        let (inspector, scopes) = (&mut Inspector { python, reader: Reader::open() }, python.running());
        let most = bytes.map_or(MOST_MODULES, |bytes| MOST_MODULES.min(bytes / BYTES_FOR_A_MODULE));
        let model = Model::read(inspector, &modules, &scopes, (most, deadline))?;
        let optimisers = optimisers.into_iter().take_while(|_| Instant::now() < deadline);
        let mut optimisers: Vec<Optimiser> = optimisers.filter_map(|it| Optimiser::read(inspector, it)).collect();
        // A library's wrapper shares its groups with the optimiser inside it, whose class is the one that is known.
        optimisers.sort_by_key(|optimiser| (optimiser.state.is_none(), !optimiser.has_stepped));
        let mut seen = FxHashSet::default();
        optimisers.iter_mut().for_each(|optimiser| optimiser.weights.retain(|weight| seen.insert(weight.identity)));
        optimisers.retain(|optimiser| !optimiser.weights.is_empty());
        let settings = Settings::read(inspector, &scopes, readings);
        Some(Setup { is_read: true, model, optimisers, settings, is_grad_enabled: python.is_grad_enabled() })
    }

    /// Whether the running model is one that an optimiser trains, and will build a graph once it gets to a trained layer.
    pub fn is_in_training(&self) -> bool {
        let trained: FxHashSet<u64> = self.optimisers.iter().flat_map(|it| &it.weights).map(|it| it.identity).collect();
        let root = self.model.calls.first().map(|call| self.model.root_of(call.layer));
        self.is_grad_enabled
            && root.is_some_and(|root| self.model.weights(root).any(|it| trained.contains(&it.identity)))
    }
}
