//! The model's own state once it is all there: weights, gradients and the optimiser's.

use rustc_hash::FxHashSet;
use whyoom_report::{Phase, Role};
use whyoom_track::frames::Maker;
use whyoom_track::ledger::DeviceSnapshot;
use whyoom_track::role::op_caller;
use whyoom_track::stack::Stack;

use super::load::Load;
use crate::libraries::Facts;
use crate::roles::{Item, Sorted};
use crate::setup::{Optimiser, Setup, Weight};

/// The optimisers that keep two tensors for each weight, by their files. They tell when Python's objects cannot be read.
const TWO_MOMENTS: [&str; 6] = ["adam.py", "adamw.py", "nadam.py", "radam.py", "adamax.py", "adadelta.py"];

#[derive(Clone, Debug, Default)]
pub struct State {
    /// Nothing in it goes with the batch.
    pub load: Load,
    /// The class of the optimiser that has most weights.
    pub optimiser: Option<String>,
    /// An optimiser has yet to make its state, and its class is not known.
    pub has_unknown_optimiser: bool,
    /// The elements of the weights that are trained.
    pub trained_elements: u64,
    /// Of those: the elements of embeddings, and of the largest weight.
    pub trained_in_embeddings: u64,
    pub largest_trained: u64,
    /// Its optimiser takes `fused=True`.
    pub can_fuse: bool,
    pub has_gradients_in_buckets: bool,
    pub is_sharded: bool,
    pub has_half_precision: bool,
    /// It builds a graph, and has neither an optimiser nor a backward pass behind it.
    pub may_need_no_graph: bool,
    /// The model that is running has had `eval()`.
    pub is_evaluating: bool,
    /// Of the weights: those in float32, those of embeddings and output layers, and those of models that are not running.
    pub in_float32: u64,
    pub in_embeddings: u64,
    pub idle: u64,
    /// The copies in float32 that a library keeps for its optimiser. They count among the weights.
    pub masters: u64,
    pub is_quantised: bool,
    /// Outside training: the gradients and the optimiser's state that a first step will add.
    pub for_training: u64,
    /// A model is being loaded, and `load` has the whole of it.
    pub is_loaded_whole: bool,
}

impl State {
    pub fn of(
        device: &DeviceSnapshot,
        sorted: &Sorted,
        setup: &Setup,
        facts: &Facts,
        phase: Phase,
        is_training: bool,
    ) -> State {
        let here: FxHashSet<u64> = device.chunks().map(|&(address, _)| address).collect();
        let is_update = |item: &Item| item.role == Role::Workspace && item.stack.maker == Maker::Optimiser;
        let is_weight = |item: &Item| item.role == Role::Weights && !item.is_cast;
        let of_dtype = |dtype| sorted.bytes(|item| is_weight(item) && item.shape.is_some_and(|it| it.dtype() == dtype));
        let load = Load {
            weights: sorted.bytes(is_weight),
            optimiser: sorted.bytes_of(Role::Optimiser),
            update: sorted.bytes(is_update),
            buckets: sorted.bytes_of(Role::Buckets),
            data: sorted.bytes(|item| item.role == Role::Other && !item.is_buffer),
            workspace: sorted.bytes(|item| item.role == Role::Workspace && !is_update(item)),
            ..Load::default()
        };
        let is_quantised = of_dtype("uint8") + of_dtype("int8") > load.weights / 4;
        let running = setup.model.calls.first().map(|call| &setup.model.layers[call.layer]);
        let has_never_trained = setup.optimisers.is_empty() && device.clock.backward_calls == 0;
        let mut state = State {
            load,
            in_float32: of_dtype("float32"),
            is_quantised,
            has_gradients_in_buckets: setup.model.layers.iter().any(|layer| layer.has_bucket_view),
            is_sharded: facts.is_sharded,
            has_half_precision: sorted.has_half_precision(),
            may_need_no_graph: is_training && has_never_trained && running.is_some(),
            is_evaluating: running.is_some_and(|layer| !layer.is_training),
            ..State::default()
        };
        state.sort_weights(sorted, &here);
        if facts.hides_its_state && setup.is_read {
            let weights = setup.model.layers.iter().flat_map(|layer| &layer.weights).map(|weight| weight.shape);
            state.masters = state
                .in_float32
                .saturating_sub(weights.filter(|it| it.dtype() == "float32").map(|it| it.bytes()).sum());
            state.in_float32 -= state.masters;
        }
        let gradients = sorted.bytes_of(Role::Gradients);
        match is_training {
            true => state.train(device, sorted, setup, &here, phase),
            false => {
                let mut trained = state.clone();
                trained.train(device, sorted, setup, &here, phase);
                (state.load.leftover, state.for_training) = (gradients, trained.load.state() - state.load.state());
            }
        }
        state.load.keeps_gradients = facts.accumulates
            || (phase == Phase::Forward && gradients > state.load.gradients / 2)
            || device.passes.largest().gradients > state.load.gradients / 2;
        if phase == Phase::Loading && !facts.changes_what_it_loads {
            state.load_the_rest(setup, &here, in_flight(device, sorted, setup));
        }
        state
    }

    pub fn is_under_autocast(&self) -> bool {
        self.has_half_precision && self.in_float32 > self.load.weights / 2
    }

    fn sort_weights(&mut self, sorted: &Sorted, here: &FxHashSet<u64>) {
        let (model, mut seen) = (sorted.parts.model, FxHashSet::default());
        let running = model.calls.first().map(|call| model.span(model.root_of(call.layer)));
        for (index, layer) in model.layers.iter().enumerate() {
            let weights = layer.weights.iter().filter(|it| here.contains(&it.address) && seen.insert(it.address));
            let bytes: u64 = weights.map(|weight| weight.shape.bytes()).sum();
            self.in_embeddings += if layer.is_embedding || sorted.heads.contains(&index) { bytes } else { 0 };
            self.idle += if running.as_ref().is_some_and(|span| !span.contains(&index)) { bytes } else { 0 };
        }
    }

    fn train(&mut self, device: &DeviceSnapshot, sorted: &Sorted, setup: &Setup, here: &FxHashSet<u64>, phase: Phase) {
        let of = |optimiser: &Optimiser| -> Vec<Weight> {
            optimiser.weights.iter().filter(|weight| here.contains(&weight.address)).copied().collect()
        };
        let bytes = |weights: &[Weight]| weights.iter().map(|weight| weight.shape.bytes()).sum::<u64>();
        let (mut gradients, mut state, mut is_due) = (0, 0, false);
        let embeddings = setup.model.layers.iter().filter(|layer| layer.is_embedding).flat_map(|layer| &layer.weights);
        let embeddings: FxHashSet<u64> = embeddings.map(|weight| weight.identity).collect();
        for optimiser in &setup.optimisers {
            let weights = of(optimiser);
            gradients += bytes(&weights);
            state += weights.iter().filter_map(|weight| optimiser.state_bytes(weight)).sum::<u64>();
            self.trained_elements += weights.iter().map(|weight| weight.shape.elements()).sum::<u64>();
            self.trained_in_embeddings += weights
                .iter()
                .filter(|it| embeddings.contains(&it.identity))
                .map(|it| it.shape.elements())
                .sum::<u64>();
            self.load.update = self.load.update.max(if optimiser.has_temporaries { bytes(&weights) } else { 0 });
            let has_yet_to_step = !weights.is_empty() && (!optimiser.has_stepped || phase == Phase::Optimiser);
            is_due |= has_yet_to_step;
            self.has_unknown_optimiser |= has_yet_to_step && optimiser.state.is_none();
        }
        if let Some(main) = setup.optimisers.iter().max_by_key(|optimiser| bytes(&of(optimiser))) {
            (self.optimiser, self.can_fuse) = (Some(main.class.clone()), main.can_fuse);
            self.largest_trained = of(main).iter().map(|weight| weight.shape.elements()).max().unwrap_or(0);
        }
        if setup.optimisers.is_empty() && device.clock.backward_calls > 0 {
            let (model, mut seen) = (&setup.model, FxHashSet::default());
            let roots = model.calls.first().map(|call| model.root_of(call.layer));
            let weights = roots.into_iter().flat_map(|root| model.weights(root));
            let trained = weights.filter(|it| it.is_trainable && here.contains(&it.address) && seen.insert(it.address));
            gradients = trained.map(|weight| weight.shape.bytes()).sum();
        }
        let live = sorted.bytes_of(Role::Gradients);
        // By the time that the optimiser runs, the weights that get no gradient are known.
        self.load.gradients =
            if phase == Phase::Optimiser || self.has_gradients_in_buckets { live } else { gradients.max(live) };
        if is_due {
            self.load.optimiser = self.load.optimiser.max(state);
        } else if setup.optimisers.is_empty() && sorted.request.is_some_and(|request| makes_two_moments(&request)) {
            let exact = sorted.items.iter().filter(|item| item.role == Role::Gradients);
            let exact: u64 = exact.map(|item| item.shape.map_or(item.bytes, |shape| shape.bytes())).sum();
            self.load.optimiser = self.load.optimiser.max(2 * exact);
        }
    }

    /// The weights that have not been moved yet will have the dtype of those that have.
    fn load_the_rest(&mut self, setup: &Setup, here: &FxHashSet<u64>, in_flight: u64) {
        let model = &setup.model;
        let layers = || model.loading.iter().flat_map(|&root| &model.layers[model.span(root)]);
        let weights = || layers().flat_map(|layer| layer.weights.iter().map(move |weight| (layer, weight)));
        let moved = weights().filter(|(_, it)| here.contains(&it.address)).max_by_key(|(_, it)| it.shape.bytes());
        let mut seen = FxHashSet::default();
        let rest = weights().filter(|(_, it)| !here.contains(&it.address) && seen.insert(it.identity));
        let (mut to_come, mut in_float32) = (0u64, 0u64);
        for (layer, weight) in rest {
            let element =
                moved.map_or(weight, |(_, moved)| moved).shape.element_bytes().min(weight.shape.element_bytes());
            let bytes = weight.shape.elements().saturating_mul(element);
            to_come = to_come.saturating_add(bytes);
            in_float32 = in_float32.saturating_add(if element == 4 { bytes } else { 0 });
            self.in_embeddings += if layer.is_embedding { bytes } else { 0 };
            self.is_loaded_whole = true;
        }
        self.load.weights = self.load.weights.saturating_add(to_come.saturating_sub(in_flight));
        self.in_float32 = self.in_float32.saturating_add(in_float32.saturating_sub(in_flight));
    }
}

/// What the failed call has loaded and no module has been given yet. A loader's threads run ahead of the one that assigns.
fn in_flight(device: &DeviceSnapshot, sorted: &Sorted, setup: &Setup) -> u64 {
    let weights = setup.model.layers.iter().flat_map(|layer| &layer.weights).map(|weight| weight.address);
    let assigned: FxHashSet<u64> = weights.chain(setup.model.buffers().map(|(address, _)| address)).collect();
    let is_of_the_call = |stack: &Stack| {
        stack.maker == Maker::Weights && sorted.request.is_some_and(|it| it.stack.has_own_lines_of(stack))
    };
    let loose = device.chunks().filter(|(address, it)| !assigned.contains(address) && is_of_the_call(&it.origin.stack));
    loose.map(|(_, chunk)| chunk.tensor_bytes()).sum()
}

fn makes_two_moments(request: &Item) -> bool {
    op_caller(&request.stack.python).is_some_and(|code| {
        let name = code.file.rsplit_once("/torch/optim/").map(|(_, name)| name);
        name.is_some_and(|name| TWO_MOMENTS.contains(&name)) && code.function.ends_with("_init_group")
    })
}
