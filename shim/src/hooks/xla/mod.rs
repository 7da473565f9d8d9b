//! TensorFlow and JAX, which share XLA's allocators. TensorFlow exports their methods, so the rows here take them over. JAX
//! hides them, and `jax.rs` puts the same rows into its vtables.

mod annotation;
mod bfc;
mod calls;
mod jax;
mod methods;
mod plain;
mod plugins;
pub mod shapes;
mod tensorflow;

use whyoom_track::framework::Framework;
use whyoom_track::ledger::{PoolKind, Snapshot};

use crate::loader::{self, Hook};
use crate::watch::Part;

static HOOKS: &[&[&Hook]] = &[
    bfc::BFC,
    bfc::SOURCES,
    plain::PLAIN,
    plain::DIRECT,
    tensorflow::CALLS,
    shapes::OBSERVERS,
    shapes::WRAPPING,
    jax::ENTRY,
    jax::CALLS,
];

pub struct Xla;

impl Part for Xla {
    fn hooks(&self) -> &'static [&'static [&'static Hook]] {
        HOOKS
    }

    fn is_opaque(&self, framework: Framework) -> bool {
        match framework {
            Framework::TensorFlow => !bfc::BFC.iter().all(loader::exists),
            Framework::Jax => plugins::is_unknown(),
            _ => false,
        }
    }

    fn notes(&self, snapshot: &Snapshot) -> Vec<String> {
        let mut pools =
            snapshot.devices.values().flat_map(|device| device.pools.keys().copied().map(PoolKind::framework));
        let has_no_names = annotation::is_unknown() && pools.any(|framework| framework == Some(Framework::TensorFlow));
        let note = "The names of this TensorFlow's ops cannot be read, so sites are told apart by line alone.";
        has_no_names.then(|| note.into()).into_iter().collect()
    }
}
