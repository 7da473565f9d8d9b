// The virtual memory calls. Physical memory lasts while a handle or a mapping shares it.
#include <memory>

#include "state.h"

namespace {
struct Physical {
    int device;
    size_t bytes;
    int handles = 1;

    ~Physical() {
        if (device != HOST) used(device) -= bytes;
    }
};

struct Books {
    std::map<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> handles;
    std::map<CUdeviceptr, std::shared_ptr<Physical>> mappings;
    std::map<CUdeviceptr, size_t> reservations;
};

Books &books() {
    static Books *state = new Books;
    return *state;
}
}  // namespace

std::optional<Block> mapping_at(CUdeviceptr address) {
    auto after = books().mappings.upper_bound(address);
    if (after == books().mappings.begin()) return {};
    auto &[start, physical] = *std::prev(after);
    if (address - start >= physical->bytes) return {};
    return Block{Block::Mapped, physical->bytes, 0, physical->device, nullptr, nullptr};
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    ENTER;
    *out = PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
    ENTER;
    REQUIRE(out && bytes && bytes % PAGE == 0);
    TRY(check_refusal(__func__));
    if (!(*out = take_addresses(bytes, PAGE))) return CUDA_ERROR_OUT_OF_MEMORY;
    books().reservations[*out] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) {
    ENTER;
    auto found = books().reservations.find(start);
    REQUIRE(found != books().reservations.end() && found->second == bytes);
    books().reservations.erase(found);
    return_addresses(start);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *about, unsigned long long) {
    ENTER;
    REQUIRE(out && about && bytes && bytes % PAGE == 0);
    int device = about->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? about->location.id : HOST;
    if (device != HOST && !is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    if (device != HOST && !charge(device, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    std::shared_ptr<Physical> physical(new Physical{device, bytes});
    books().handles[*out = CUmemGenericAllocationHandle(physical.get())] = physical;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER;
    REQUIRE(books().handles.count(handle));
    if (!--books().handles[handle]->handles) books().handles.erase(handle);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) {
    ENTER;
    auto after = books().mappings.upper_bound(CUdeviceptr(address));
    REQUIRE(out && after != books().mappings.begin());
    auto [start, physical] = *std::prev(after);
    REQUIRE(CUdeviceptr(address) - start < physical->bytes);
    physical->handles++;
    books().handles[*out = CUmemGenericAllocationHandle(physical.get())] = physical;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long) {
    ENTER;
    auto after = books().reservations.upper_bound(start);
    REQUIRE(after != books().reservations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second);
    REQUIRE(!offset && books().handles.count(handle) && books().handles[handle]->bytes == bytes);
    TRY(check_refusal(__func__));
    REQUIRE(books().mappings.emplace(start, books().handles[handle]).second);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) {
    ENTER;
    auto &mappings = books().mappings;
    REQUIRE(mappings.count(start));
    mappings.erase(mappings.find(start), mappings.lower_bound(start + bytes));
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t, const CUmemAccessDesc *, size_t) {
    ENTER;
    REQUIRE(books().mappings.count(start));
    return check_refusal(__func__);
}
