//! The job's `nn.Module` objects as trees, and the calls of them that are under way.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use whyoom_report::Role;
use whyoom_track::frames::Maker;
use whyoom_track::framework::{self, MODULE_CALL};
use whyoom_track::role::is_square;
use whyoom_track::shape::Shape;
use whyoom_track::stack::Stack;

use super::layer::{Classes, Layer, Weight, read_layer};
use super::objects::{Inspector, Scope, Value};
use crate::holder::Object;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub layer: usize,
    /// Its first argument that is a tensor.
    pub input: Option<Shape>,
    /// It was given `labels`, and so works its loss out itself.
    pub has_labels: bool,
    /// Those labels, if they are one tensor of classes.
    pub labels: Option<Shape>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Model {
    /// Each before those inside it.
    pub layers: Vec<Layer>,
    /// On the thread that failed, outermost first.
    pub calls: Vec<Call>,
    /// The roots that a loader has in hand.
    pub loading: Vec<usize>,
    /// The variables and attributes that stand for the large modules among `calls`.
    pub names: BTreeSet<String>,
    /// The shapes that are known to be those of attention's scores.
    pub scores: Vec<Shape>,
}

impl Model {
    /// `None` if there are more modules than `most`, or than there is time for.
    pub fn read(
        inspector: &mut Inspector,
        modules: &[Object],
        scopes: &[Scope],
        (most, deadline): (usize, Instant),
    ) -> Option<Model> {
        let is_module: FxHashSet<Object> = modules.iter().copied().collect();
        let mut children = FxHashMap::default();
        for &module in modules {
            (modules.len() <= most && Instant::now() < deadline).then_some(())?;
            let mut inside = inspector.members_of(module, "_modules");
            inside.retain(|(_, child)| is_module.contains(child));
            children.insert(module, inside);
        }
        let is_inside: FxHashSet<Object> = children.values().flatten().map(|&(_, child)| child).collect();
        let roots = modules.iter().rev().filter(|module| !is_inside.contains(module));
        let mut waiting: Vec<(Object, String, Option<usize>)> = roots.map(|&it| (it, String::new(), None)).collect();
        let classes = Classes::find(inspector);
        let (mut layers, mut places) = (Vec::new(), FxHashMap::default());
        while let Some((module, name, parent)) = waiting.pop() {
            // A module that has two parents stands under the first.
            let Some(inside) = children.remove(&module) else { continue };
            (Instant::now() < deadline).then_some(())?;
            places.insert(module, layers.len());
            let layer = read_layer(inspector, module, &inside, &classes);
            waiting.extend(inside.into_iter().rev().map(|(name, child)| (child, name, Some(layers.len()))));
            layers.push(Layer { name, parent, end: layers.len() + 1, ..layer });
        }
        for index in (0..layers.len()).rev() {
            if let Layer { parent: Some(parent), end, .. } = layers[index] {
                layers[parent].end = layers[parent].end.max(end);
            }
        }
        let calls = scopes.iter().filter_map(|scope| read_call(inspector, scope, &places)).collect();
        let mut model = Model { layers, calls, ..Model::default() };
        model.mark_repeats();
        let of_a_model: Vec<Call> = model.calls.iter().filter(|call| !model.is_stray(call.layer)).cloned().collect();
        model.calls = of_a_model;
        model.names = model.read_names(inspector, scopes);
        let loaders = scopes.iter().filter(|scope| framework::maker(&scope.code) == Some(Maker::Weights));
        let in_hand = loaders.flat_map(|scope| &scope.locals).filter_map(|(_, object)| places.get(object));
        model.loading = in_hand.map(|&layer| model.root_of(layer)).collect();
        model.loading.sort_unstable();
        model.loading.dedup();
        Some(model)
    }

    fn read_names(&self, inspector: &Inspector, scopes: &[Scope]) -> BTreeSet<String> {
        let python = inspector.python;
        let running: Vec<&Layer> =
            self.calls.iter().filter(|it| self.is_large(it.layer)).map(|it| &self.layers[it.layer]).collect();
        let scopes = || scopes.iter().filter(|scope| scope.is_on_this_thread && !scope.code.file.contains("/torch/"));
        let modules = python.imported("sys", "modules").map_or(Vec::new(), |modules| python.members(modules));
        let script = modules.into_iter().filter(|(name, _)| name.ends_with("main__")).map(|(_, module)| module);
        let attributes = script.chain(scopes().filter_map(|it| it.local("self"))).flat_map(|it| python.attributes(it));
        let variables = attributes.chain(scopes().flat_map(|scope| scope.locals.clone()));
        let bound = variables.filter(|&(_, object)| running.iter().any(|layer| layer.address == object as u64));
        let names = bound.map(|(name, _)| name).chain(running.iter().map(|layer| layer.name.clone()));
        names.filter(|name| !name.is_empty()).collect()
    }

    /// What the stack says, and what is known of the scores. A batched product has the heads in its first dimension.
    pub fn role(&self, stack: &Stack, shape: Option<Shape>) -> Role {
        let key = |shape: Shape| (shape.elements(), shape.sizes().last(), is_square(shape));
        match stack.purpose.role(shape) {
            Role::Activations if self.scores.iter().any(|&it| Some(key(it)) == shape.map(key)) => Role::AttentionScores,
            role => role,
        }
    }

    /// A whole model, or a part that is more than one layer or one block.
    pub fn is_large(&self, layer: usize) -> bool {
        !self.is_leaf(layer) && self.block_of(layer).is_none()
    }

    fn mark_repeats(&mut self) {
        let mut counts = FxHashMap::<_, usize>::default();
        self.layers.iter().for_each(|layer| *counts.entry((layer.parent, layer.class.clone())).or_default() += 1);
        for index in 0..self.layers.len() {
            let layer = &self.layers[index];
            self.layers[index].is_repeated = self.is_item(index) && counts[&(layer.parent, layer.class.clone())] > 1;
        }
    }

    /// The outermost item of a list that the layer is in. One that is repeated comes before one that is not.
    pub fn block_of(&self, layer: usize) -> Option<usize> {
        let items = || self.lineage(layer).filter(|&layer| self.is_item(layer));
        items().filter(|&item| self.layers[item].is_repeated && !self.is_leaf(item)).last().or_else(|| items().last())
    }

    /// The blocks that have no other inside them.
    pub fn blocks(&self) -> impl Iterator<Item = usize> {
        let is_whole = |block: usize| self.span(block).all(|inside| self.block_of(inside) == Some(block));
        (0..self.layers.len()).filter(move |&layer| self.block_of(layer) == Some(layer) && is_whole(layer))
    }

    /// The layer, and all that are inside it.
    pub fn span(&self, layer: usize) -> Range<usize> {
        layer..self.layers[layer].end
    }

    pub fn children(&self, layer: usize) -> impl Iterator<Item = usize> {
        let end = self.layers[layer].end;
        let first = Some(layer + 1).filter(|&first| first < end);
        std::iter::successors(first, move |&child| Some(self.layers[child].end).filter(|&next| next < end))
    }

    /// The layer, its parent, and so on.
    pub fn lineage(&self, layer: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(layer), |&layer| self.layers[layer].parent)
    }

    pub fn root_of(&self, layer: usize) -> usize {
        self.lineage(layer).last().unwrap_or(layer)
    }

    /// Whether it is in a list.
    pub fn is_item(&self, layer: usize) -> bool {
        self.layers[layer].parent.is_some_and(|parent| self.layers[parent].is_list)
    }

    /// A module on its own with no weights, such as a function in a module's dress, which any layer may call.
    pub fn is_stray(&self, layer: usize) -> bool {
        self.layers[layer].parent.is_none() && self.weights(layer).next().is_none()
    }

    /// The bytes of one token's keys and values in all the blocks, by the layers that are named for them.
    pub fn cache_of_a_token(&self) -> u64 {
        let projections = self.layers.iter().filter(|layer| ["k_proj", "v_proj"].contains(&&layer.name[..]));
        let matrices =
            projections.filter_map(|layer| layer.weights.first()).filter(|it| it.shape.dtype().contains("float"));
        matrices.map(|it| it.shape.sizes().next().unwrap_or(0) * it.shape.element_bytes()).sum()
    }

    pub fn is_convolution(&self, layer: usize) -> bool {
        self.layers[layer].weights.first().is_some_and(|weight| weight.shape.sizes().count() > 2)
    }

    pub fn is_leaf(&self, layer: usize) -> bool {
        self.span(layer).len() == 1
    }

    pub fn weights(&self, layer: usize) -> impl Iterator<Item = &Weight> {
        self.layers[self.span(layer)].iter().flat_map(|layer| &layer.weights)
    }

    /// The address of each, with its layer.
    pub fn buffers(&self) -> impl Iterator<Item = (u64, usize)> {
        self.layers.iter().enumerate().flat_map(|(at, layer)| layer.buffers.iter().map(move |it| (it.address, at)))
    }

    /// Whether the two keep the same for a backward pass. A frozen block below the first trained one keeps nothing.
    pub fn are_twins(&self, a: usize, b: usize) -> bool {
        let trained = |block| self.weights(block).map(|weight| weight.is_trainable);
        self.are_built_alike(a, b) && trained(a).eq(trained(b))
    }

    /// Whether the two are repeats of one block: the same classes, with weights of the same shapes.
    pub fn are_built_alike(&self, a: usize, b: usize) -> bool {
        let (a, b) = (&self.layers[self.span(a)], &self.layers[self.span(b)]);
        let is_same = |(a, b): (&Layer, &Layer)| {
            a.class == b.class && a.weights.iter().map(|it| it.shape).eq(b.weights.iter().map(|it| it.shape))
        };
        a.len() == b.len() && a.iter().zip(b).all(is_same)
    }
}

fn read_call(inspector: &mut Inspector, scope: &Scope, places: &FxHashMap<Object, usize>) -> Option<Call> {
    (scope.is_on_this_thread && scope.code.function.ends_with(MODULE_CALL)).then_some(())?;
    let (python, layer) = (inspector.python, *places.get(&scope.local("self")?)?);
    let given = ["args", "kwargs"].into_iter().filter_map(|name| scope.local(name));
    let given: Vec<(String, Object)> = given.flat_map(|arguments| python.members(arguments)).collect();
    let labels = given.iter().find(|(name, object)| name == "labels" && python.value(*object) != Value::None);
    let has_labels = labels.is_some();
    let labels = labels.and_then(|&(_, object)| inspector.shape(object)).filter(|it| it.dtype().starts_with("int"));
    let input = given.iter().find_map(|&(_, object)| inspector.shape(object).filter(|it| it.sizes().count() > 0));
    Some(Call { layer, input, has_labels, labels })
}
