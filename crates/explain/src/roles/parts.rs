//! Names the parts of a model, with its repeated blocks folded: `model.layers[*].mlp`.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::secrets;
use crate::setup::Model;

pub struct Parts<'a> {
    pub model: &'a Model,
    by_address: FxHashMap<u64, usize>,
    names: RefCell<FxHashMap<usize, Rc<str>>>,
}

impl<'a> Parts<'a> {
    pub fn of(model: &'a Model) -> Parts<'a> {
        let by_address = model
            .layers
            .iter()
            .enumerate()
            .filter(|&(index, _)| !model.is_stray(index))
            .map(|(index, layer)| (layer.address, index))
            .collect();
        Parts { model, by_address, names: RefCell::default() }
    }

    pub fn layer_at(&self, address: u64) -> Option<usize> {
        self.by_address.get(&address).copied()
    }

    pub fn name(&self, layer: usize) -> Rc<str> {
        self.names.borrow_mut().entry(layer).or_insert_with(|| secrets::text(&self.spell(layer)).into()).clone()
    }

    /// The last two names of its path, or its class for a root.
    pub fn path(&self, layer: usize) -> String {
        let layers = self.model.lineage(layer).map(|layer| &self.model.layers[layer]);
        let names: Vec<&str> = layers.take(2).filter(|it| it.parent.is_some()).map(|it| &it.name[..]).collect();
        match names[..] {
            [] => self.model.layers[layer].class.clone(),
            // PEFT puts a model inside two more.
            [name] | [name, "base_layer" | "base_model", ..] => name.into(),
            [name, outer, ..] => format!("{outer}.{name}"),
        }
    }

    /// It goes one level down into a block, where that level has layers of its own.
    fn spell(&self, layer: usize) -> String {
        let model = self.model;
        let Some((block, list)) = model.block_of(layer).and_then(|it| Some((it, model.layers[it].parent?))) else {
            return self.path(layer);
        };
        let whole = match model.layers[list].parent {
            Some(_) => format!("{}[*]", self.path(list)),
            None => model.layers[block].class.clone(),
        };
        let inside = model.lineage(layer).take_while(|&layer| layer != block).last();
        match inside.filter(|&inside| !model.is_leaf(inside) && !model.is_item(inside)) {
            Some(inside) => format!("{whole}.{}", model.layers[inside].name),
            None => whole,
        }
    }
}
