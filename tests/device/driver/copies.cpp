// Copies and fills. Device memory reads back as zeros, except for the smallest values that the driver was given:
// TensorFlow sends scalars such as a batch size to the device, and needs them back.
#include <cstring>
#include <string>

#include "state.h"

constexpr size_t LARGEST_KEPT = 16;

static std::map<CUdeviceptr, std::string> &kept() {
    static auto *state = new std::map<CUdeviceptr, std::string>;
    return *state;
}

static CUresult forget(CUdeviceptr start, size_t bytes) {
    ENTER_CONTEXT;
    kept().erase(kept().lower_bound(start), kept().lower_bound(start + bytes));
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    ENTER_CONTEXT;
    forget(to, bytes);
    if (bytes && bytes <= LARGEST_KEPT) kept()[to].assign(static_cast<const char *>(from), bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    ENTER_CONTEXT;
    memset(to, 0, bytes);
    auto found = kept().find(from);
    if (found != kept().end() && found->second.size() == bytes) memcpy(to, found->second.data(), bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    if (bytes > LARGEST_KEPT) return forget(to, bytes);
    char value[LARGEST_KEPT];
    return cuMemcpyDtoH_v2(value, from, bytes) ?: cuMemcpyHtoD_v2(to, value, bytes);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream) { return cuMemcpyHtoD_v2(to, from, bytes); }
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream) { return cuMemcpyDtoH_v2(to, from, bytes); }
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) { return cuMemcpyDtoD_v2(to, from, bytes); }

CUresult cuMemsetD8_v2(CUdeviceptr start, unsigned char, size_t count) { return forget(start, count); }
CUresult cuMemsetD32_v2(CUdeviceptr start, unsigned, size_t count) { return forget(start, count * 4); }
CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char, size_t count, CUstream) { return forget(start, count); }
CUresult cuMemsetD32Async(CUdeviceptr start, unsigned, size_t count, CUstream) { return forget(start, count * 4); }
