//! The driver layer: CUDA's own entry points, in the runtime and in the driver.

mod arrays;
mod calls;
mod contexts;
mod lookup;
mod memory;
mod retries;
pub mod table;
mod types;
mod vmm;

use crate::{loader, watch};

pub struct Cuda;

impl watch::Part for Cuda {
    fn hooks(&self) -> &'static [&'static [&'static loader::Hook]] {
        static HOOKS: &[&[&loader::Hook]] = &[table::HOOKS];
        HOOKS
    }

    fn on_jump(&self) {
        calls::leave_all();
    }
}
