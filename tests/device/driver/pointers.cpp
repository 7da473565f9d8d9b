// What lies at an address.
#include <algorithm>
#include <cstdio>

#include "state.h"

static std::optional<Block> block_at(CUdeviceptr address) {
    auto after = driver().blocks.upper_bound(address);
    if (after == driver().blocks.begin() || address - std::prev(after)->first >= std::prev(after)->second.bytes)
        return mapping_at(address);
    return std::prev(after)->second;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *asked, void **answers, CUdeviceptr address) {
    ENTER;
    TRY(check_capture());
    std::optional<Block> block = block_at(address);
    for (unsigned index = 0; index < count; index++) {
        if (asked[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *static_cast<unsigned *>(answers[index]) = !block ? 0 : block->device == HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        else if (asked[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *static_cast<int *>(answers[index]) = block ? std::max(block->device, 0) : CU_DEVICE_INVALID;
        else if (asked[index] == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
            *static_cast<CUmemoryPool *>(answers[index]) = block ? block->pool : nullptr;
        else if (asked[index] == CU_POINTER_ATTRIBUTE_CONTEXT)
            *static_cast<CUcontext *>(answers[index]) = block ? block->context : nullptr;
        else
            return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

// Unlike the call above, this one refuses an address that the driver does not know.
CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute asked, CUdeviceptr address) {
    ENTER;
    TRY(check_capture());
    REQUIRE(block_at(address));
    return cuPointerGetAttributes(1, &asked, &answer, address);
}

void simPrintBlocks() {
    std::lock_guard held(driver().lock);
    for (const auto &[address, block] : driver().blocks) printf("%llu %zu\n", address, block.bytes);
}
