// A BFC allocator from some other release, built as TensorFlow's library or as JAX's plugin. With no macro it is as today's
// are. Its pool backs off at the start, and its caller first tries a workspace that it can do without.
#include <cuda.h>

#include <cstdint>
#include <cstdio>
#include <map>
#include <optional>

#define EXPORT extern "C" __attribute__((visibility("default")))
constexpr size_t MIB = 1 << 20;

namespace tsl {
struct AllocationAttributes {
    bool retry_on_failure;
};

struct AllocatorStats {
#ifdef OTHER_STATS
    double load = 0.37, age = 1.1;
#endif
    int64_t num_allocs, bytes_in_use, peak_bytes_in_use, largest_alloc_size;
    std::optional<int64_t> bytes_limit;
};

class BFCAllocator {
    CUdeviceptr start = 0;
    size_t size = 2048 * MIB, used = 0;
    std::map<const void *, size_t> chunks;

  public:
    virtual void *AllocateRaw(size_t, size_t, const AllocationAttributes &);
#ifdef OTHER_FREE
    virtual void DeallocateRaw(void *, int = 0);
#else
    virtual void DeallocateRaw(void *);
#endif
    virtual size_t AllocatedSize(const void *) const;
    virtual std::optional<AllocatorStats> GetStats();
    virtual int GetMemoryType() const;
};

void *BFCAllocator::AllocateRaw(size_t, size_t bytes, const AllocationAttributes &) {
    while (!start && cuMemAlloc(&start, size)) size -= 256 * MIB;
    if (used + bytes > size) return nullptr;
    void *chunk = reinterpret_cast<void *>(start + used);
    used += chunks[chunk] = bytes;
    return chunk;
}

#ifdef OTHER_FREE
void BFCAllocator::DeallocateRaw(void *chunk, int) {
#else
void BFCAllocator::DeallocateRaw(void *chunk) {
#endif
    used -= chunks.extract(chunk).mapped();
}

size_t BFCAllocator::AllocatedSize(const void *chunk) const {
#ifdef OTHER_SIZE
    return chunks.at(chunk) / 256;
#else
    return chunks.at(chunk);
#endif
}

std::optional<AllocatorStats> BFCAllocator::GetStats() {
    AllocatorStats stats;
    stats.num_allocs = chunks.size();
    stats.bytes_in_use = stats.peak_bytes_in_use = stats.largest_alloc_size = used;
    stats.bytes_limit = 2048 * MIB;
    return stats;
}

int BFCAllocator::GetMemoryType() const { return 1; }

namespace profiler {
struct ScopedMemoryDebugAnnotation {
    static uintptr_t *ThreadMemoryDebugAnnotation();
};

// It begins with a number that is neither a length nor an address.
uintptr_t *ScopedMemoryDebugAnnotation::ThreadMemoryDebugAnnotation() {
    static thread_local uintptr_t words[10] = {0x123456789, 1, 2, 3, 4, 5, 6, 7};
    return words;
}
}  // namespace profiler
}  // namespace tsl

static tsl::BFCAllocator *volatile pool;

EXPORT const size_t *GetPjrtApi() {
    static size_t api[4] = {sizeof api};
    return api;
}

EXPORT int start() {
    CUcontext context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
    pool = new tsl::BFCAllocator;
    pool->DeallocateRaw(pool->AllocateRaw(256, 50 * MIB, {true}));
    return !pool->AllocateRaw(256, 100 * MIB, {true}) || pool->AllocateRaw(256, 900 * MIB, {false});
}

EXPORT int run_out() { return !!pool->AllocateRaw(256, 700 * MIB, {true}); }

// A call that the compiler has bound, and that passes no vtable.
EXPORT void free_directly() { pool->tsl::BFCAllocator::DeallocateRaw(pool->AllocateRaw(256, 10 * MIB, {true})); }
