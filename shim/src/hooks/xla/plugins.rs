//! JAX's CUDA plugins that have been found.

use std::ops::Range;
use std::sync::OnceLock;

use super::methods::Methods;

pub struct Plugin {
    pub(super) addresses: Range<usize>,
    /// `None` if its BFC allocator is not hooked.
    pub methods: Option<Methods>,
}

/// An environment may have the plugins for two releases of CUDA, and JAX loads both.
pub static PLUGINS: [OnceLock<Plugin>; 2] = [const { OnceLock::new() }; 2];

pub fn plugin_at(address: usize) -> Option<&'static Plugin> {
    PLUGINS.iter().map_while(OnceLock::get).find(|plugin| plugin.addresses.contains(&address))
}

pub fn is_unknown() -> bool {
    PLUGINS.iter().map_while(OnceLock::get).any(|plugin| plugin.methods.is_none())
}
