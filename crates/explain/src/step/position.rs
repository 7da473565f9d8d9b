//! How far the step had got.

use whyoom_report::{Phase, Role, Step};
use whyoom_track::frames::Maker;
use whyoom_track::ledger::DeviceSnapshot;

use crate::libraries::Facts;
use crate::roles::{Item, Sorted, class_on};

/// `is_training`: a graph is being built, or is being used.
pub fn phase(request: &Item, is_training: bool) -> Phase {
    match request.stack.maker {
        Maker::Weights if request.role == Role::Weights => Phase::Loading,
        Maker::Backward => Phase::Backward,
        Maker::Optimiser => Phase::Optimiser,
        Maker::Model => Phase::Forward,
        _ if is_training => Phase::Forward,
        _ => Phase::Other,
    }
}

pub fn step(device: &DeviceSnapshot, sorted: &Sorted, request: &Item, is_training: bool, facts: &Facts) -> Step {
    let (phase, model) = (phase(request, is_training), sorted.parts.model);
    let passes = device.clock.backward_calls + u64::from(phase == Phase::Forward);
    let number = (is_training && passes > 0).then(|| facts.step.unwrap_or(passes));
    let in_list = |layer: usize| {
        let list = model.layers[layer].parent.filter(|_| model.is_item(layer))?;
        let index = model.children(list).position(|child| child == layer)?;
        Some((index as u64 + 1, model.children(list).count() as u64, list))
    };
    let block = request.layer.and_then(|layer| in_list(sorted.parts.model.block_of(layer)?));
    let class = || request.layer.map(|layer| &model.layers[model.block_of(layer).unwrap_or(layer)].class[..]);
    let module = class_on(request.stack).filter(|_| request.stack.maker != Maker::Job).or_else(class);
    Step {
        number,
        phase,
        layer: block.map(|(layer, ..)| layer),
        layers: block.map(|(_, layers, _)| layers),
        list: block.filter(|&(.., list)| model.layers[list].parent.is_some()).map(|(.., list)| sorted.parts.path(list)),
        module: module.map(String::from),
    }
}
