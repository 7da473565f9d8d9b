//! The driver layer: CUDA's own entry points, in the runtime and in the driver.

mod arrays;
pub mod calls;
mod contexts;
pub mod driver;
pub mod lookup;
mod memory;
pub mod retries;
pub mod table;
mod types;
mod vmm;

/// `CUresult` or `cudaError_t`, which agree on the codes below.
pub type Status = std::ffi::c_int;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
