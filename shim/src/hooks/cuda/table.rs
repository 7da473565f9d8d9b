//! Every CUDA entry point that is hooked. tests/hooks/test_signatures.py holds each row against NVIDIA's headers.
//!
//! In brackets is how `cuGetProcAddress` is asked for the row: the name, and the versions that get this signature.
//! The driver's unsuffixed exports with 32-bit sizes, which no supported toolkit links, are left alone.

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

use libc::size_t;
use whyoom_track::ledger::Event;

use super::arrays::{self, Shape};
use super::calls::{end_capture, launch, may_run_out, on_success};
use super::memory::{self, Stream};
use super::types::{
    CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUDA_GRAPH_INSTANTIATE_PARAMS, CUarray, CUcontext,
    CUctxCreateParams, CUdevice, CUdeviceptr, CUdriverProcAddressQueryResult, CUexecAffinityParam, CUfunction, CUgraph,
    CUgraphExec, CUgraphNode, CUjit_option, CUlaunchConfig, CUlibrary, CUlibraryOption, CUmemAccessDesc,
    CUmemAllocationProp, CUmemGenericAllocationHandle, CUmemoryPool, CUmipmappedArray, CUmodule, CUresult, CUstream,
    CUstreamCaptureMode, cudaArray_t, cudaChannelFormatDesc, cudaDriverEntryPointQueryResult, cudaError_t, cudaExtent,
    cudaGraph_t, cudaMemPool_t, cudaMipmappedArray_t, cudaPitchedPtr, cudaStream_t, cudaStreamCaptureMode, cuuint64_t,
    read,
};
use super::{contexts, lookup, vmm};
use crate::loader::offer;

const LATEST: c_int = c_int::MAX;

wrappers! { HOOKS:
    // Device memory
    cuMemAlloc_v2(out: *mut CUdeviceptr, bytes: size_t) -> CUresult [offer("cuMemAlloc", 3020..LATEST)]
        => |call| memory::device(call, out, bytes);
    cudaMalloc(out: *mut *mut c_void, bytes: size_t) -> cudaError_t
        => |call| memory::device(call, out.cast(), bytes);
    cuMemAllocPitch_v2(out: *mut CUdeviceptr, pitch: *mut size_t, width: size_t, height: size_t, element: c_uint)
        -> CUresult [offer("cuMemAllocPitch", 3020..LATEST)]
        => |call| memory::pitched(call, width, height, || read(out).zip(read(pitch)));
    cudaMallocPitch(out: *mut *mut c_void, pitch: *mut size_t, width: size_t, height: size_t) -> cudaError_t
        => |call| memory::pitched(call, width, height, || read(out.cast()).zip(read(pitch)));
    cudaMalloc3D(out: *mut cudaPitchedPtr, extent: cudaExtent) -> cudaError_t
        => |call| memory::pitched_volume(call, out, extent);
    cuMemAllocManaged(out: *mut CUdeviceptr, bytes: size_t, flags: c_uint)
        -> CUresult [offer("cuMemAllocManaged", 6000..LATEST)]
        => |call| memory::managed(call, out, bytes);
    cudaMallocManaged(out: *mut *mut c_void, bytes: size_t, flags: c_uint) -> cudaError_t
        => |call| memory::managed(call, out.cast(), bytes);
    cuMemFree_v2(address: CUdeviceptr) -> CUresult [offer("cuMemFree", 3020..LATEST)]
        => |call| memory::free(call, address);
    cudaFree(address: *mut c_void) -> cudaError_t
        => |call| memory::free(call, address as u64);

    // The driver's pools
    cuMemAllocAsync(out: *mut CUdeviceptr, bytes: size_t, stream: CUstream)
        -> CUresult [offer("cuMemAllocAsync", 11020..LATEST).legacy_stream()]
        => |call| memory::on_stream(call, out, bytes, Stream::legacy(stream));
    cuMemAllocAsync_ptsz(out: *mut CUdeviceptr, bytes: size_t, stream: CUstream)
        -> CUresult [offer("cuMemAllocAsync", 11020..LATEST).per_thread_stream()]
        => |call| memory::on_stream(call, out, bytes, Stream::per_thread(stream));
    cudaMallocAsync(out: *mut *mut c_void, bytes: size_t, stream: cudaStream_t) -> cudaError_t
        => |call| memory::on_stream(call, out.cast(), bytes, Stream::legacy(stream));
    cudaMallocAsync_ptsz(out: *mut *mut c_void, bytes: size_t, stream: cudaStream_t) -> cudaError_t
        => |call| memory::on_stream(call, out.cast(), bytes, Stream::per_thread(stream));
    cuMemAllocFromPoolAsync(out: *mut CUdeviceptr, bytes: size_t, pool: CUmemoryPool, stream: CUstream)
        -> CUresult [offer("cuMemAllocFromPoolAsync", 11020..LATEST).legacy_stream()]
        => |call| memory::on_stream(call, out, bytes, Stream::legacy(stream));
    cuMemAllocFromPoolAsync_ptsz(out: *mut CUdeviceptr, bytes: size_t, pool: CUmemoryPool, stream: CUstream)
        -> CUresult [offer("cuMemAllocFromPoolAsync", 11020..LATEST).per_thread_stream()]
        => |call| memory::on_stream(call, out, bytes, Stream::per_thread(stream));
    cudaMallocFromPoolAsync(out: *mut *mut c_void, bytes: size_t, pool: cudaMemPool_t, stream: cudaStream_t)
        -> cudaError_t
        => |call| memory::on_stream(call, out.cast(), bytes, Stream::legacy(stream));
    cudaMallocFromPoolAsync_ptsz(out: *mut *mut c_void, bytes: size_t, pool: cudaMemPool_t, stream: cudaStream_t)
        -> cudaError_t
        => |call| memory::on_stream(call, out.cast(), bytes, Stream::per_thread(stream));
    cuMemFreeAsync(address: CUdeviceptr, stream: CUstream)
        -> CUresult [offer("cuMemFreeAsync", 11020..LATEST).legacy_stream()]
        => |call| memory::free(call, address);
    cuMemFreeAsync_ptsz(address: CUdeviceptr, stream: CUstream)
        -> CUresult [offer("cuMemFreeAsync", 11020..LATEST).per_thread_stream()]
        => |call| memory::free(call, address);
    cudaFreeAsync(address: *mut c_void, stream: cudaStream_t) -> cudaError_t
        => |call| memory::free(call, address as u64);
    cudaFreeAsync_ptsz(address: *mut c_void, stream: cudaStream_t) -> cudaError_t
        => |call| memory::free(call, address as u64);
    cuMemPoolDestroy(pool: CUmemoryPool) -> CUresult [offer("cuMemPoolDestroy", 11020..LATEST)]
        => |call| memory::destroy_pool(call, pool);
    cudaMemPoolDestroy(pool: cudaMemPool_t) -> cudaError_t
        => |call| memory::destroy_pool(call, pool);

    // Virtual memory
    cuMemCreate(out: *mut CUmemGenericAllocationHandle, bytes: size_t, prop: *const CUmemAllocationProp,
        flags: c_ulonglong) -> CUresult [offer("cuMemCreate", 10020..LATEST)]
        => |call| vmm::create(call, out, bytes, prop);
    cuMemRelease(handle: CUmemGenericAllocationHandle) -> CUresult [offer("cuMemRelease", 10020..LATEST)]
        => |call| vmm::release(call, handle);
    cuMemRetainAllocationHandle(out: *mut CUmemGenericAllocationHandle, address: *mut c_void)
        -> CUresult [offer("cuMemRetainAllocationHandle", 11000..LATEST)]
        => |call| vmm::retain(call, out, address as u64);
    cuMemMap(address: CUdeviceptr, bytes: size_t, offset: size_t, handle: CUmemGenericAllocationHandle,
        flags: c_ulonglong) -> CUresult [offer("cuMemMap", 10020..LATEST)]
        => |call| vmm::map(call, address, bytes, handle);
    cuMemSetAccess(address: CUdeviceptr, bytes: size_t, access: *const CUmemAccessDesc, count: size_t)
        -> CUresult [offer("cuMemSetAccess", 10020..LATEST)]
        => |call| may_run_out(call, None);
    cuMemUnmap(address: CUdeviceptr, bytes: size_t) -> CUresult [offer("cuMemUnmap", 10020..LATEST)]
        => |call| vmm::unmap(call, address, bytes);
    cuMemAddressReserve(out: *mut CUdeviceptr, bytes: size_t, alignment: size_t, hint: CUdeviceptr, flags: c_ulonglong)
        -> CUresult [offer("cuMemAddressReserve", 10020..LATEST)]
        => |call| vmm::reserve(call, out, bytes);
    cuMemAddressFree(address: CUdeviceptr, bytes: size_t) -> CUresult [offer("cuMemAddressFree", 10020..LATEST)]
        => |call| vmm::free_addresses(call, address);

    // Pinned host memory
    cuMemAllocHost_v2(out: *mut *mut c_void, bytes: size_t) -> CUresult [offer("cuMemAllocHost", 3020..LATEST)]
        => |call| memory::pinned(call, bytes, || read(out.cast()));
    cudaMallocHost(out: *mut *mut c_void, bytes: size_t) -> cudaError_t
        => |call| memory::pinned(call, bytes, || read(out.cast()));
    cuMemHostAlloc(out: *mut *mut c_void, bytes: size_t, flags: c_uint)
        -> CUresult [offer("cuMemHostAlloc", 2020..LATEST)]
        => |call| memory::pinned(call, bytes, || read(out.cast()));
    cudaHostAlloc(out: *mut *mut c_void, bytes: size_t, flags: c_uint) -> cudaError_t
        => |call| memory::pinned(call, bytes, || read(out.cast()));
    cuMemHostRegister_v2(address: *mut c_void, bytes: size_t, flags: c_uint)
        -> CUresult [offer("cuMemHostRegister", 6050..LATEST)]
        => |call| memory::pinned(call, bytes, || Some(address as u64));
    cudaHostRegister(address: *mut c_void, bytes: size_t, flags: c_uint) -> cudaError_t
        => |call| memory::pinned(call, bytes, || Some(address as u64));
    cuMemFreeHost(address: *mut c_void) -> CUresult [offer("cuMemFreeHost", 2000..LATEST)]
        => |call| memory::free(call, address as u64);
    cudaFreeHost(address: *mut c_void) -> cudaError_t
        => |call| memory::free(call, address as u64);
    cuMemHostUnregister(address: *mut c_void) -> CUresult [offer("cuMemHostUnregister", 4000..LATEST)]
        => |call| memory::free(call, address as u64);
    cudaHostUnregister(address: *mut c_void) -> cudaError_t
        => |call| memory::free(call, address as u64);

    // Arrays
    cuArrayCreate_v2(out: *mut CUarray, about: *const CUDA_ARRAY_DESCRIPTOR)
        -> CUresult [offer("cuArrayCreate", 3020..LATEST)]
        => |call| arrays::create(call, out, || Shape::of_driver_2d(about));
    cudaMallocArray(out: *mut cudaArray_t, format: *const cudaChannelFormatDesc, width: size_t, height: size_t,
        flags: c_uint) -> cudaError_t
        => |call| arrays::create(call, out, || Shape::of_runtime(format, cudaExtent { width, height, depth: 0 }, flags, 1));
    cuArray3DCreate_v2(out: *mut CUarray, about: *const CUDA_ARRAY3D_DESCRIPTOR)
        -> CUresult [offer("cuArray3DCreate", 3020..LATEST)]
        => |call| arrays::create(call, out, || Shape::of_driver(about, 1));
    cudaMalloc3DArray(out: *mut cudaArray_t, format: *const cudaChannelFormatDesc, extent: cudaExtent, flags: c_uint)
        -> cudaError_t
        => |call| arrays::create(call, out, || Shape::of_runtime(format, extent, flags, 1));
    cuMipmappedArrayCreate(out: *mut CUmipmappedArray, about: *const CUDA_ARRAY3D_DESCRIPTOR, levels: c_uint)
        -> CUresult [offer("cuMipmappedArrayCreate", 5000..LATEST)]
        => |call| arrays::create(call, out, || Shape::of_driver(about, levels));
    cudaMallocMipmappedArray(out: *mut cudaMipmappedArray_t, format: *const cudaChannelFormatDesc, extent: cudaExtent,
        levels: c_uint, flags: c_uint) -> cudaError_t
        => |call| arrays::create(call, out, || Shape::of_runtime(format, extent, flags, levels));
    cuArrayDestroy(array: CUarray) -> CUresult [offer("cuArrayDestroy", 2000..LATEST)]
        => |call| arrays::destroy(call, array);
    cudaFreeArray(array: cudaArray_t) -> cudaError_t
        => |call| arrays::destroy(call, array);
    cuMipmappedArrayDestroy(array: CUmipmappedArray) -> CUresult [offer("cuMipmappedArrayDestroy", 5000..LATEST)]
        => |call| arrays::destroy(call, array);
    cudaFreeMipmappedArray(array: cudaMipmappedArray_t) -> cudaError_t
        => |call| arrays::destroy(call, array);

    // Contexts. NVIDIA's runtime asks for the unsuffixed release and reset.
    cuCtxCreate_v2(out: *mut CUcontext, flags: c_uint, device: CUdevice) -> CUresult [offer("cuCtxCreate", 3020..11040)]
        => |call| contexts::create(call, out, device);
    cuCtxCreate_v3(out: *mut CUcontext, affinity: *mut CUexecAffinityParam, count: c_int, flags: c_uint,
        device: CUdevice) -> CUresult [offer("cuCtxCreate", 11040..12050)]
        => |call| contexts::create(call, out, device);
    cuCtxCreate_v4(out: *mut CUcontext, parameters: *mut CUctxCreateParams, flags: c_uint, device: CUdevice)
        -> CUresult [offer("cuCtxCreate", 12050..LATEST)]
        => |call| contexts::create(call, out, device);
    cuCtxDestroy_v2(context: CUcontext) -> CUresult [offer("cuCtxDestroy", 4000..LATEST)]
        => |call| contexts::destroy(call, context);
    cuDevicePrimaryCtxRetain(out: *mut CUcontext, device: CUdevice)
        -> CUresult [offer("cuDevicePrimaryCtxRetain", 7000..LATEST)]
        => |call| may_run_out(call, Some(device));
    cuDevicePrimaryCtxRelease(device: CUdevice) -> CUresult [offer("cuDevicePrimaryCtxRelease", 7000..11000)]
        => |call| contexts::release(call, device);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice) -> CUresult [offer("cuDevicePrimaryCtxRelease", 11000..LATEST)]
        => |call| contexts::release(call, device);
    cuDevicePrimaryCtxReset(device: CUdevice) -> CUresult [offer("cuDevicePrimaryCtxReset", 7000..11000)]
        => |call| contexts::reset(call, Some(device));
    cuDevicePrimaryCtxReset_v2(device: CUdevice) -> CUresult [offer("cuDevicePrimaryCtxReset", 11000..LATEST)]
        => |call| contexts::reset(call, Some(device));
    cudaDeviceReset() -> cudaError_t
        => |call| contexts::reset_current(call);

    // Code and graphs, which take memory that no call shows
    cuModuleLoad(out: *mut CUmodule, path: *const c_char) -> CUresult [offer("cuModuleLoad", 2000..LATEST)]
        => |call| may_run_out(call, None);
    cuModuleLoadData(out: *mut CUmodule, image: *const c_void) -> CUresult [offer("cuModuleLoadData", 2000..LATEST)]
        => |call| may_run_out(call, None);
    cuModuleLoadDataEx(out: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option,
        values: *mut *mut c_void) -> CUresult [offer("cuModuleLoadDataEx", 2010..LATEST)]
        => |call| may_run_out(call, None);
    cuModuleLoadFatBinary(out: *mut CUmodule, image: *const c_void)
        -> CUresult [offer("cuModuleLoadFatBinary", 2000..LATEST)]
        => |call| may_run_out(call, None);
    cuLibraryLoadData(out: *mut CUlibrary, image: *const c_void, jit: *mut CUjit_option, jit_values: *mut *mut c_void,
        jit_count: c_uint, options: *mut CUlibraryOption, values: *mut *mut c_void, count: c_uint)
        -> CUresult [offer("cuLibraryLoadData", 12000..LATEST)]
        => |call| may_run_out(call, None);
    cuLibraryLoadFromFile(out: *mut CUlibrary, path: *const c_char, jit: *mut CUjit_option,
        jit_values: *mut *mut c_void, jit_count: c_uint, options: *mut CUlibraryOption, values: *mut *mut c_void,
        count: c_uint) -> CUresult [offer("cuLibraryLoadFromFile", 12000..LATEST)]
        => |call| may_run_out(call, None);
    cuGraphInstantiate(out: *mut CUgraphExec, graph: CUgraph, node: *mut CUgraphNode, log: *mut c_char, bytes: size_t)
        -> CUresult [offer("cuGraphInstantiate", 10000..11000)]
        => |call| may_run_out(call, None);
    cuGraphInstantiate_v2(out: *mut CUgraphExec, graph: CUgraph, node: *mut CUgraphNode, log: *mut c_char,
        bytes: size_t) -> CUresult [offer("cuGraphInstantiate", 11000..LATEST)]
        => |call| may_run_out(call, None);
    cuGraphInstantiateWithFlags(out: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong)
        -> CUresult [offer("cuGraphInstantiateWithFlags", 11040..LATEST)]
        => |call| may_run_out(call, None);
    cuGraphInstantiateWithParams(out: *mut CUgraphExec, graph: CUgraph, parameters: *mut CUDA_GRAPH_INSTANTIATE_PARAMS)
        -> CUresult [offer("cuGraphInstantiateWithParams", 12000..LATEST).legacy_stream()]
        => |call| may_run_out(call, None);
    cuGraphInstantiateWithParams_ptsz(out: *mut CUgraphExec, graph: CUgraph,
        parameters: *mut CUDA_GRAPH_INSTANTIATE_PARAMS)
        -> CUresult [offer("cuGraphInstantiateWithParams", 12000..LATEST).per_thread_stream()]
        => |call| may_run_out(call, None);

    // Streams and launches, which may take some too
    cuStreamCreate(out: *mut CUstream, flags: c_uint) -> CUresult [offer("cuStreamCreate", 2000..LATEST)]
        => |call| may_run_out(call, None);
    cuStreamCreateWithPriority(out: *mut CUstream, flags: c_uint, priority: c_int)
        -> CUresult [offer("cuStreamCreateWithPriority", 5050..LATEST)]
        => |call| may_run_out(call, None);
    cudaStreamCreate(out: *mut cudaStream_t) -> cudaError_t
        => |call| may_run_out(call, None);
    cudaStreamCreateWithFlags(out: *mut cudaStream_t, flags: c_uint) -> cudaError_t
        => |call| may_run_out(call, None);
    cudaStreamCreateWithPriority(out: *mut cudaStream_t, flags: c_uint, priority: c_int) -> cudaError_t
        => |call| may_run_out(call, None);
    cuLaunchKernel(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void,
        extra: *mut *mut c_void) -> CUresult [offer("cuLaunchKernel", 4000..LATEST).legacy_stream()]
        => |call| launch(call);
    cuLaunchKernelEx(how: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void,
        extra: *mut *mut c_void) -> CUresult [offer("cuLaunchKernelEx", 11060..LATEST).legacy_stream()]
        => |call| launch(call);
    cuLaunchKernel_ptsz(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void,
        extra: *mut *mut c_void) -> CUresult [offer("cuLaunchKernel", 4000..LATEST).per_thread_stream()]
        => |call| launch(call);
    cuLaunchKernelEx_ptsz(how: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void,
        extra: *mut *mut c_void) -> CUresult [offer("cuLaunchKernelEx", 11060..LATEST).per_thread_stream()]
        => |call| launch(call);

    // Captures, during which PyTorch fills a private pool
    cuStreamBeginCapture(stream: CUstream)
        -> CUresult [offer("cuStreamBeginCapture", 10000..10010).legacy_stream()]
        => |call| on_success(call, |_| Some(Event::CaptureBegan));
    cuStreamBeginCapture_ptsz(stream: CUstream)
        -> CUresult [offer("cuStreamBeginCapture", 10000..10010).per_thread_stream()]
        => |call| on_success(call, |_| Some(Event::CaptureBegan));
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode)
        -> CUresult [offer("cuStreamBeginCapture", 10010..LATEST).legacy_stream()]
        => |call| on_success(call, |_| Some(Event::CaptureBegan));
    cudaStreamBeginCapture(stream: cudaStream_t, mode: cudaStreamCaptureMode) -> cudaError_t
        => |call| on_success(call, |_| Some(Event::CaptureBegan));
    cuStreamEndCapture(stream: CUstream, out: *mut CUgraph)
        -> CUresult [offer("cuStreamEndCapture", 10000..LATEST).legacy_stream()]
        => |call| end_capture(call);
    cudaStreamEndCapture(stream: cudaStream_t, out: *mut cudaGraph_t) -> cudaError_t
        => |call| end_capture(call);
    cuStreamBeginCapture_v2_ptsz(stream: CUstream, mode: CUstreamCaptureMode)
        -> CUresult [offer("cuStreamBeginCapture", 10010..LATEST).per_thread_stream()]
        => |call| on_success(call, |_| Some(Event::CaptureBegan));
    cudaStreamBeginCapture_ptsz(stream: cudaStream_t, mode: cudaStreamCaptureMode) -> cudaError_t
        => |call| on_success(call, |_| Some(Event::CaptureBegan));
    cuStreamEndCapture_ptsz(stream: CUstream, out: *mut CUgraph)
        -> CUresult [offer("cuStreamEndCapture", 10000..LATEST).per_thread_stream()]
        => |call| end_capture(call);
    cudaStreamEndCapture_ptsz(stream: cudaStream_t, out: *mut cudaGraph_t) -> cudaError_t
        => |call| end_capture(call);

    // Lookups. Before CUDA 12, cudaGetDriverEntryPoint has no `found`; its register is passed on unread.
    cuGetProcAddress(name: *const c_char, out: *mut *mut c_void, version: c_int, flags: cuuint64_t)
        -> CUresult [offer("cuGetProcAddress", 11030..12000)]
        => |call| lookup::answer(call, HOOKS, name, out, Some(version), flags);
    cuGetProcAddress_v2(name: *const c_char, out: *mut *mut c_void, version: c_int, flags: cuuint64_t,
        found: *mut CUdriverProcAddressQueryResult) -> CUresult [offer("cuGetProcAddress", 12000..LATEST)]
        => |call| lookup::answer(call, HOOKS, name, out, Some(version), flags);
    cudaGetDriverEntryPoint(name: *const c_char, out: *mut *mut c_void, flags: c_ulonglong,
        found: *mut cudaDriverEntryPointQueryResult) -> cudaError_t
        => |call| lookup::answer(call, HOOKS, name, out, None, flags);
    cudaGetDriverEntryPoint_ptsz(name: *const c_char, out: *mut *mut c_void, flags: c_ulonglong,
        found: *mut cudaDriverEntryPointQueryResult) -> cudaError_t
        => |call| lookup::answer(call, HOOKS, name, out, None, flags);
    cudaGetDriverEntryPointByVersion(name: *const c_char, out: *mut *mut c_void, version: c_uint, flags: c_ulonglong,
        found: *mut cudaDriverEntryPointQueryResult) -> cudaError_t
        => |call| lookup::answer(call, HOOKS, name, out, version.try_into().ok(), flags);
    cudaGetDriverEntryPointByVersion_ptsz(name: *const c_char, out: *mut *mut c_void, version: c_uint,
        flags: c_ulonglong, found: *mut cudaDriverEntryPointQueryResult) -> cudaError_t
        => |call| lookup::answer(call, HOOKS, name, out, version.try_into().ok(), lookup::per_thread_by_default(flags));
}
