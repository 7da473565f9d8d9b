//! CUDA's types under their own names, so that the table can be checked against NVIDIA's headers.

#![allow(non_camel_case_types)]

use std::ffi::{c_int, c_uint, c_void};

use libc::size_t;

use crate::watch::driver;

pub type CUresult = driver::Status;
pub type cudaError_t = driver::Status;
pub type CUdevice = c_int;
pub type CUstreamCaptureMode = c_int;
pub type cudaStreamCaptureMode = c_int;
pub type CUdeviceptr = u64;
pub type cuuint64_t = u64;
pub type CUmemGenericAllocationHandle = u64;

// Pointers that are only compared and passed on.
pub type CUarray = u64;
pub type CUcontext = u64;
pub type CUfunction = u64;
pub type CUgraph = u64;
pub type CUgraphExec = u64;
pub type CUgraphNode = u64;
pub type CUlibrary = u64;
pub type CUmemoryPool = u64;
pub type CUmipmappedArray = u64;
pub type CUmodule = u64;
pub type CUstream = u64;
pub type cudaArray_t = u64;
pub type cudaGraph_t = u64;
pub type cudaMemPool_t = u64;
pub type cudaMipmappedArray_t = u64;
pub type cudaStream_t = u64;

// Only ever behind a pointer that is passed on.
pub type CUDA_GRAPH_INSTANTIATE_PARAMS = c_void;
pub type CUctxCreateParams = c_void;
pub type CUdriverProcAddressQueryResult = c_void;
pub type CUexecAffinityParam = c_void;
pub type CUjit_option = c_void;
pub type CUlaunchConfig = c_void;
pub type CUlibraryOption = c_void;
pub type CUmemAccessDesc = c_void;
pub type cudaDriverEntryPointQueryResult = c_void;

pub const CU_MEM_LOCATION_TYPE_DEVICE: c_int = 1;

/// The start of the structure.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CUmemAllocationProp {
    kind: c_int,
    handle_types: c_int,
    pub location_type: c_int,
    pub location_id: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CUDA_ARRAY_DESCRIPTOR {
    pub width: size_t,
    pub height: size_t,
    pub format: c_uint,
    pub channels: c_uint,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CUDA_ARRAY3D_DESCRIPTOR {
    pub extent: cudaExtent,
    pub format: c_uint,
    pub channels: c_uint,
    pub flags: c_uint,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct cudaExtent {
    pub width: size_t,
    pub height: size_t,
    pub depth: size_t,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct cudaChannelFormatDesc {
    pub bits: [c_int; 4],
    pub kind: c_int,
}

/// The start of the structure.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct cudaPitchedPtr {
    pub address: u64,
    pub pitch: size_t,
}

/// Reads an argument or a result of the call that is being wrapped, once the real function has accepted the pointer.
///
/// Private to `cuda`, and used only on pointers that the job passed to CUDA, which must be null or valid.
pub fn read<T: Copy>(pointer: *const T) -> Option<T> {
    // SAFETY: CUDA has just read or written through it.
    (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
}
