//! What a report cannot show of TensorFlow, JAX and CuPy.

use whyoom_track::framework::Framework;
use whyoom_track::ledger::{PoolKind, Snapshot};

use super::tensorflow::annotation;
use super::{cupy, jax, xla};
use crate::watch::Watch;

/// Whether this is a release whose pool cannot be seen into.
pub fn is_opaque(watch: &Watch, framework: Framework) -> bool {
    watch.allocators.doubted() == Some(framework)
        || match framework {
            Framework::TensorFlow => !xla::BFC.iter().all(super::exists),
            Framework::Jax => jax::is_unknown(),
            Framework::CuPy => cupy::is_unknown(),
            Framework::PyTorch | Framework::Numba => false,
        }
}

pub fn all(watch: &Watch, snapshot: &Snapshot) -> Vec<String> {
    let has_regions = |framework| {
        let mut regions = snapshot.devices.values().flat_map(|device| &device.unpooled);
        regions
            .any(|(_, region)| region.pool.framework().or_else(|| region.origin.stack.framework()) == Some(framework))
    };
    let opaque = [Framework::TensorFlow, Framework::Jax, Framework::CuPy].into_iter();
    let opaque = opaque.filter(|&framework| has_regions(framework) && is_opaque(watch, framework));
    let mut notes: Vec<String> = opaque
        .map(|it| {
            format!(
                "The pool of this {} is not one that whyoom can see into, so its regions are shown whole.",
                it.title()
            )
        })
        .collect();
    let mut pools = snapshot.devices.values().flat_map(|device| device.pools.keys().copied().map(PoolKind::framework));
    if annotation::is_unknown() && pools.any(|framework| framework == Some(Framework::TensorFlow)) {
        notes.push("The names of this TensorFlow's ops cannot be read, so sites are told apart by line alone.".into());
    }
    notes
}
