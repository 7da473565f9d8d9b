// Start-up, the devices, and how full each is.
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "state.h"

static std::atomic<bool> is_initialised, is_forked;
static std::atomic<int> calls_after_fork;

Driver &driver() {
    static Driver *state = new Driver;  // never destroyed: clients call from their own destructors
    return *state;
}

long simSetting(const char *name, long fallback) {
    const char *text = getenv(name);
    return text && *text ? atol(text) : fallback;
}

size_t simTotalBytes() {
    static size_t bytes = simSetting("SIM_MIB", 1024) * MIB;
    return bytes;
}

size_t simOtherBytes(int physical) {
    static long device = simSetting("SIM_OTHER_DEVICE", 0), mib = simSetting("SIM_OTHER_MIB", 0);
    return physical == device ? mib * MIB : 0;
}

size_t simOwnBytes(int physical) {
    if (check_initialised()) return 0;
    std::lock_guard held(driver().lock);
    for (size_t ordinal = 0; ordinal < driver().physical.size(); ordinal++)
        if (driver().physical[ordinal] == physical) return used(ordinal);
    return 0;
}

int simCallsAfterFork() { return calls_after_fork; }

CUresult check_initialised() {
    if (is_forked) calls_after_fork++;
    return is_initialised && !is_forked ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

bool is_device(int ordinal) { return ordinal >= 0 && ordinal < int(driver().physical.size()); }

size_t free_bytes(int device) {
    int physical = driver().physical[device];
    size_t taken = simOtherBytes(physical) + simNeighboursBytes(physical) + used(device);
    return simTotalBytes() - std::min(taken, simTotalBytes());
}

bool charge(int device, size_t bytes) {
    if (bytes > free_bytes(device)) return false;
    used(device) += bytes;
    return true;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    static std::once_flag once;
    std::call_once(once, [] {
        int count = simSetting("SIM_DEVICES", 1);
        const char *visible = getenv("CUDA_VISIBLE_DEVICES");
        std::istringstream list(visible ? visible : "");
        for (std::string item; getline(list, item, ',') && isdigit(item[0]) && stoi(item) < count;)
            driver().physical.push_back(stoi(item));
        for (int index = 0; !visible && index < count; index++) driver().physical.push_back(index);
        pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
        is_initialised = true;
    });
    TRY(check_initialised());
    return driver().physical.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = simSetting("SIM_DRIVER_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER;
    *count = driver().physical.size();
    return CUDA_SUCCESS;
}

#define ENTER_DEVICE(ordinal) \
    ENTER;                    \
    if (!is_device(ordinal)) return CUDA_ERROR_INVALID_DEVICE

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER_DEVICE(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    ENTER_DEVICE(device);
    snprintf(name, room, "whyoom simulated device");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER_DEVICE(device);
    for (int index = 0; index < 16; index++) uuid->bytes[index] = 0xa0 + index;
    uuid->bytes[15] = driver().physical[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceGetPCIBusId(char *id, int room, CUdevice device) {
    ENTER_DEVICE(device);
    snprintf(id, room, "0000:%02x:00.0", driver().physical[device]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice) {
    ENTER_DEVICE(device);
    *can = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER_DEVICE(device);
    *bytes = simTotalBytes();
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER_CONTEXT;
    *available = free_bytes(current->device);
    *total = simTotalBytes();
    return CUDA_SUCCESS;
}

// The limits are those of compute capability 8.0.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER_DEVICE(device);
    *value = [&] {
        switch (attribute) {
            case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
            case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 56;
            case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
            case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
            case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
            case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
            case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
            case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
            case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
            case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
            case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
            case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
            case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
            case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 << 10;
            case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
            case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 163 << 10;
            case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 164 << 10;
            case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 24 << 20;
            case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
            case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1200000;
            case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 3072;
            case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return driver().physical[device];
            case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
            case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
            case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
            case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
            default: return 0;
        }
    }();
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    switch (error) {
        case CUDA_SUCCESS: *text = "no error"; break;
        case CUDA_ERROR_INVALID_VALUE: *text = "invalid argument"; break;
        case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
        case CUDA_ERROR_NOT_INITIALIZED: *text = "initialization error"; break;
        case CUDA_ERROR_INVALID_CONTEXT: *text = "invalid device context"; break;
        case CUDA_ERROR_NOT_SUPPORTED: *text = "not simulated (SIM_TRACE=1 names the call)"; break;
        default: *text = "another error";
    }
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN";
    return CUDA_SUCCESS;
}
