// Memory with an address: plain, managed, pinned, arrays, and the async pools.
#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "state.h"

constexpr size_t POOL_STEP = 32 * MIB;

static CUresult on_device(CUdeviceptr *out, size_t bytes, Block::Kind kind) {
    ENTER_CONTEXT;
    TRY(check_capture());
    REQUIRE(out && bytes);
    size_t unit = bytes > MIB ? PAGE : 512, charged = round_up(bytes, unit);
    if (charged < bytes || !charge(current->device, charged)) return CUDA_ERROR_OUT_OF_MEMORY;
    *out = take_addresses(charged, unit);
    driver().blocks[*out] = {kind, bytes, charged, current->device, current, nullptr};
    return CUDA_SUCCESS;
}

static CUresult on_host(void **out, size_t bytes, Block::Kind kind) {
    ENTER_CONTEXT;
    REQUIRE(out && bytes);
    if (bytes > simSetting("SIM_HOST_MIB", 4096) * MIB) return CUDA_ERROR_OUT_OF_MEMORY;
    *out = aligned_alloc(4096, round_up(bytes, 4096));
    driver().blocks[CUdeviceptr(*out)] = {kind, bytes, 0, HOST, current, nullptr};
    return CUDA_SUCCESS;
}

static void drop(CUdeviceptr address) {
    Block block = driver().blocks.extract(address).mapped();
    if (block.pool) block.pool->used -= block.bytes;
    if (block.device != HOST) {
        used(block.device) -= block.charged;
        return_addresses(address);
    } else if (block.kind != Block::Registered) {
        free(reinterpret_cast<void *>(address));
    }
}

static CUresult release(CUdeviceptr address, std::initializer_list<Block::Kind> kinds) {
    ENTER_CONTEXT;
    if (!address) return CUDA_SUCCESS;
    auto found = driver().blocks.find(address);
    REQUIRE(found != driver().blocks.end() && std::count(kinds.begin(), kinds.end(), found->second.kind));
    drop(address);
    return CUDA_SUCCESS;
}

void free_context_memory(CUcontext context) {
    for (auto [address, block] : decltype(Driver::blocks)(driver().blocks))
        if (block.context == context) drop(address);
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes) { return on_device(out, bytes, Block::Plain); }

// The interface before CUDA 3.2, whose addresses have 32 bits.
CUresult cuMemAlloc(CUdeviceptr_v1 *out, unsigned bytes) {
    ENTER_CONTEXT;
    *out = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned) {
    REQUIRE(pitch);
    *pitch = round_up(width, 512);
    return on_device(out, *pitch * height, Block::Plain);
}

CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned) {
    return on_host(reinterpret_cast<void **>(out), bytes, Block::Managed);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER;
    TRY(check_capture());
    return release(address, {Block::Plain, Block::Managed, Block::Async, Block::Captured});
}

CUresult cuMemAllocHost_v2(void **out, size_t bytes) { return on_host(out, bytes, Block::Pinned); }
CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned) { return on_host(out, bytes, Block::Pinned); }
CUresult cuMemFreeHost(void *address) { return release(CUdeviceptr(address), {Block::Pinned}); }
CUresult cuMemHostUnregister(void *address) { return release(CUdeviceptr(address), {Block::Registered}); }

CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned) {
    ENTER_CONTEXT;
    REQUIRE(address && bytes);
    Block block{Block::Registered, bytes, 0, HOST, current, nullptr};
    bool is_new = driver().blocks.emplace(CUdeviceptr(address), block).second;
    return is_new ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *about, unsigned levels) {
    REQUIRE(about);
    size_t channel = 4, bytes = 0;
    if (about->Format == CU_AD_FORMAT_UNSIGNED_INT8) channel = 1;
    if (about->Format == CU_AD_FORMAT_UNSIGNED_INT16 || about->Format == CU_AD_FORMAT_HALF) channel = 2;
    for (unsigned level = 0; level < levels; level++) {
        auto side = [&](size_t length) { return std::max<size_t>(length >> level, 1); };
        size_t depth = about->Flags & CUDA_ARRAY3D_LAYERED ? about->Depth : side(about->Depth);
        bytes += side(about->Width) * side(about->Height) * depth * channel * about->NumChannels;
    }
    return on_device(reinterpret_cast<CUdeviceptr *>(out), bytes, Block::Array);
}

CUresult cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *about) {
    return cuMipmappedArrayCreate(reinterpret_cast<CUmipmappedArray *>(out), about, 1);
}

CUresult cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *about) {
    REQUIRE(about);
    CUDA_ARRAY3D_DESCRIPTOR volume{about->Width, about->Height, 0, about->Format, about->NumChannels, 0};
    return cuArray3DCreate_v2(out, &volume);
}

CUresult cuArrayDestroy(CUarray array) { return release(CUdeviceptr(array), {Block::Array}); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return release(CUdeviceptr(array), {Block::Array}); }

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) {
    ENTER;
    REQUIRE(is_device(properties->location.id));
    driver().pools.insert(*out = new CUmemPoolHandle_st{properties->location.id});
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice device) {
    ENTER;
    CUmemPoolProps properties{};
    properties.location.id = device;
    if (!driver().default_pools[device]) TRY(cuMemPoolCreate(&driver().default_pools[device], &properties));
    *out = driver().default_pools[device];
    return CUDA_SUCCESS;
}

// A pool keeps what is freed until it is trimmed, or a synchronisation finds it above its threshold.
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    ENTER;
    size_t kept = round_up(std::max<size_t>(pool->used, std::min<size_t>(keep, pool->reserved)), POOL_STEP);
    used(pool->device) -= pool->reserved - kept;
    pool->reserved = kept;
    return CUDA_SUCCESS;
}

void trim_pools() {
    for (CUmemoryPool pool : driver().pools) cuMemPoolTrimTo(pool, pool->release_threshold);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER;
    REQUIRE(driver().pools.erase(pool));
    return cuMemPoolTrimTo(pool, 0);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER;
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->release_threshold = *static_cast<cuuint64_t *>(value);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *, size_t) {
    ENTER;
    REQUIRE(driver().pools.count(pool));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER;
    TRY(check_capture());
    if (!driver().pools.count(pool)) abort();  // NVIDIA's driver does not check either
    auto &answer = *static_cast<cuuint64_t *>(value);
    switch (attribute) {
        case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: answer = pool->release_threshold; break;
        case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: answer = pool->reserved; break;
        case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        case CU_MEMPOOL_ATTR_USED_MEM_HIGH: answer = pool->used; break;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream) {
    ENTER_CONTEXT;
    REQUIRE(out && bytes && driver().pools.count(pool));
    if (bytes > simTotalBytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    Block block{Block::Captured, bytes, 0, pool->device, nullptr, nullptr};
    if (!stream || stream != driver().capturing) {
        size_t needed = std::max<size_t>(round_up(pool->used + bytes, POOL_STEP), pool->reserved);
        if (!charge(pool->device, needed - pool->reserved)) return CUDA_ERROR_OUT_OF_MEMORY;
        pool->reserved = needed;
        pool->used += bytes;
        block.kind = Block::Async;
        block.pool = pool;
    }
    driver().blocks[*out = take_addresses(round_up(bytes, 512), 512)] = block;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream stream) {
    ENTER_CONTEXT;
    CUmemoryPool pool;
    TRY(cuDeviceGetDefaultMemPool(&pool, device_of(stream)));
    return cuMemAllocFromPoolAsync(out, bytes, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
    return release(address, {Block::Plain, Block::Async, Block::Captured});
}

static CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

extern "C" CUresult cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t bytes, CUstream stream) {
    return cuMemAllocAsync(out, bytes, per_thread(stream));
}

extern "C" CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return cuMemAllocFromPoolAsync(out, bytes, pool, per_thread(stream));
}

extern "C" CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}
