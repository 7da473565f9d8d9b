// A library that tells of chunks as PyTorch's allocator does, by a call that a preload can take. It lets any Python make them.
#include <stddef.h>

void tell(size_t address, long change, size_t allocated, size_t reserved, short device) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void tell(size_t address, long change, size_t allocated, size_t reserved, short device) {}

enum { CUDA = 1 };

// Each size has an address of its own. A negative one is given back.
int change(long bytes) {
    tell((size_t)(bytes < 0 ? -bytes : bytes) << 24, bytes, 0, 0, CUDA);
    return 0;
}
