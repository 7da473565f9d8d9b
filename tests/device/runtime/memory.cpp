// The runtime's memory calls, each through its twin in the driver.
#include <cstring>

#include "binding.h"

static CUdeviceptr *address(void **out) { return reinterpret_cast<CUdeviceptr *>(out); }

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) { return IN_CONTEXT(cuMemGetInfo_, available, total); }

cudaError_t cudaMalloc(void **out, size_t bytes) {
    if (!out || bytes) return IN_CONTEXT(cuMemAlloc_, address(out), bytes);
    *out = nullptr;
    return enter();
}

cudaError_t cudaMallocPitch(void **out, size_t *pitch, size_t width, size_t height) {
    return IN_CONTEXT(cuMemAllocPitch_, address(out), pitch, width, height, 4);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr *out, cudaExtent extent) {
    *out = {nullptr, 0, extent.width, extent.height};
    return cudaMallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaMallocManaged(void **out, size_t bytes, unsigned flags) {
    return IN_CONTEXT(cuMemAllocManaged_, address(out), bytes, flags);
}

cudaError_t cudaFree(void *pointer) { return IN_CONTEXT(cuMemFree_, CUdeviceptr(pointer)); }
cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned flags) { return IN_CONTEXT(cuMemHostAlloc_, out, bytes, flags); }
cudaError_t cudaMallocHost(void **out, size_t bytes) { return cudaHostAlloc(out, bytes, 0); }
cudaError_t cudaFreeHost(void *pointer) { return IN_CONTEXT(cuMemFreeHost_, pointer); }
cudaError_t cudaHostUnregister(void *pointer) { return IN_CONTEXT(cuMemHostUnregister_, pointer); }

cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags) {
    return IN_CONTEXT(cuMemHostRegister_, pointer, bytes, flags);
}

static CUDA_ARRAY3D_DESCRIPTOR describe(const cudaChannelFormatDesc *format, cudaExtent extent, unsigned flags) {
    auto kind = format->x == 8 ? CU_AD_FORMAT_UNSIGNED_INT8 : format->x == 16 ? CU_AD_FORMAT_HALF : CU_AD_FORMAT_FLOAT;
    unsigned channels = !!format->x + !!format->y + !!format->z + !!format->w;
    return {extent.width, extent.height, extent.depth, kind, channels, flags};
}

cudaError_t cudaMalloc3DArray(cudaArray_t *out, const cudaChannelFormatDesc *format, cudaExtent extent, unsigned flags) {
    auto about = describe(format, extent, flags);
    return IN_CONTEXT(cuArray3DCreate_, reinterpret_cast<CUarray *>(out), &about);
}

cudaError_t cudaMallocArray(cudaArray_t *out, const cudaChannelFormatDesc *format, size_t width, size_t height, unsigned flags) {
    return cudaMalloc3DArray(out, format, {width, height, 0}, flags);
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t *out, const cudaChannelFormatDesc *format, cudaExtent extent,
                                     unsigned levels, unsigned flags) {
    auto about = describe(format, extent, flags);
    return IN_CONTEXT(cuMipmappedArrayCreate_, reinterpret_cast<CUmipmappedArray *>(out), &about, levels);
}

cudaError_t cudaFreeArray(cudaArray_t array) { return IN_CONTEXT(cuArrayDestroy_, CUarray(array)); }

cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t array) {
    return IN_CONTEXT(cuMipmappedArrayDestroy_, CUmipmappedArray(array));
}

cudaError_t cudaMallocAsync(void **out, size_t bytes, cudaStream_t stream) {
    return IN_CONTEXT(cuMemAllocAsync_, address(out), bytes, stream);
}

cudaError_t cudaMallocFromPoolAsync(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
    return IN_CONTEXT(cuMemAllocFromPoolAsync_, address(out), bytes, pool, stream);
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) { return IN_CONTEXT(cuMemFreeAsync_, CUdeviceptr(pointer), stream); }

extern "C" cudaError_t cudaMallocAsync_ptsz(void **out, size_t bytes, cudaStream_t stream) {
    return IN_CONTEXT(alloc_async_per_thread, address(out), bytes, stream);
}

extern "C" cudaError_t cudaMallocFromPoolAsync_ptsz(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
    return IN_CONTEXT(alloc_from_pool_per_thread, address(out), bytes, pool, stream);
}

extern "C" cudaError_t cudaFreeAsync_ptsz(void *pointer, cudaStream_t stream) {
    return IN_CONTEXT(free_async_per_thread, CUdeviceptr(pointer), stream);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *out, int device) { return IN_CONTEXT(cuDeviceGetDefaultMemPool_, out, device); }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return IN_CONTEXT(cuMemPoolDestroy_, pool); }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) { return IN_CONTEXT(cuMemPoolTrimTo_, pool, keep); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t *out, const cudaMemPoolProps *properties) {
    return IN_CONTEXT(cuMemPoolCreate_, out, reinterpret_cast<const CUmemPoolProps *>(properties));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) {
    return IN_CONTEXT(cuMemPoolSetAttribute_, pool, CUmemPool_attribute(attribute), value);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value) {
    return IN_CONTEXT(cuMemPoolGetAttribute_, pool, CUmemPool_attribute(attribute), value);
}

// Graphs own no memory here.
cudaError_t cudaDeviceGetGraphMemAttribute(int, cudaGraphMemAttributeType, void *value) {
    *static_cast<cuuint64_t *>(value) = 0;
    return enter();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *out, const void *pointer) {
    *out = {};
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *answers[] = {&out->type, &out->device};
    return IN_CONTEXT(cuPointerGetAttributes_, 2, asked, answers, CUdeviceptr(pointer));
}

// The device stores nothing, and reads back as zeros.
cudaError_t cudaMemcpy(void *to, const void *, size_t bytes, cudaMemcpyKind kind) {
    if (kind == cudaMemcpyDeviceToHost) memset(to, 0, bytes);
    return enter();
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
    return cudaMemcpy(to, from, bytes, kind);
}

// Only the default pool can be a device's current one.
cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
    cudaMemPool_t usual;
    return cudaDeviceGetDefaultMemPool(&usual, device) ?: pool == usual ? cudaSuccess : cudaErrorNotSupported;
}
