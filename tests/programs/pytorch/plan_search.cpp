// Searches for a workspace as PyTorch does for cuDNN, under the same function name and through the real allocator.
#include <c10/core/Allocator.h>

namespace at::native {
__attribute__((noinline)) void generate_and_filter_plans(size_t least, bool rethrows) {
    for (size_t bytes = size_t(8) << 30; bytes >= least; bytes /= 2) {
        try {
            c10::GetAllocator(c10::DeviceType::CUDA)->allocate(bytes);
            return;
        } catch (const c10::OutOfMemoryError &) {
            if (rethrows && bytes / 2 < least) throw;
        }
    }
    TORCH_CHECK(false, "FIND was unable to find an engine to execute this computation");
}
}  // namespace at::native

extern "C" int convolve(size_t least_mib, bool rethrows) {
    try {
        at::native::generate_and_filter_plans(least_mib << 20, rethrows);
        return 0;
    } catch (const c10::Error &) {
        return 1;
    }
}
