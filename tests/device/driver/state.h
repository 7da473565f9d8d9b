// The simulated driver's books. It runs no kernels; docs/development.md lists its settings and what it enforces.
// It is unsafe in the way of any C interface: it writes through the pointers that callers pass.
#pragma once
#define __CUDA_API_VERSION_INTERNAL  // declares every version of each function under its own name
#include <cuda.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "../sim.h"

#pragma GCC visibility push(hidden)

constexpr size_t MIB = 1 << 20, PAGE = 2 * MIB;
constexpr int HOST = -1;

inline size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

struct CUctx_st {
    int device;
    bool is_alive = false;
    int users = 0;
    unsigned flags = 0;
    size_t charged = 0;  // for itself, its modules and its graphs
};

struct CUmemPoolHandle_st {
    int device;
    cuuint64_t reserved = 0, used = 0, release_threshold = 0;
};

struct Block {
    enum Kind { Plain, Managed, Pinned, Registered, Array, Async, Captured, Mapped, Variable } kind;
    size_t bytes, charged;
    int device;
    CUcontext context;
    CUmemoryPool pool;
};

struct Driver {
    std::recursive_mutex lock;
    std::vector<int> physical;  // by ordinal
    std::map<int, CUctx_st> primary;
    std::set<CUcontext> contexts;
    std::map<CUdeviceptr, Block> blocks;
    std::map<int, CUmemoryPool> default_pools;
    std::set<CUmemoryPool> pools;
    CUstream capturing = nullptr;
    bool capture_is_ruined = false;
};

Driver &driver();
extern thread_local CUcontext current;

CUresult check_initialised();
CUresult check_context();
// Ruins a capture that is under way, unless the thread is in relaxed mode.
CUresult check_capture();
// SIM_REFUSE names a call that always runs out of memory.
CUresult check_refusal(const char *call);
bool is_device(int ordinal);
// What this process has of the device.
size_t &used(int ordinal);
bool charge(int device, size_t bytes);
CUresult charge_to(CUcontext context, size_t bytes);
size_t free_bytes(int device);

// Device addresses, which the host cannot read. The lowest that fits is given out, so freed ones come back at once.
CUdeviceptr take_addresses(size_t bytes, size_t alignment);
void return_addresses(CUdeviceptr start);

void free_context_memory(CUcontext context);
std::optional<Block> mapping_at(CUdeviceptr address);
void trim_pools();
int device_of(CUstream stream);

#pragma GCC visibility pop

#define TRY(call) \
    if (CUresult status = (call)) return status
#define REQUIRE(condition) \
    if (!(condition)) return CUDA_ERROR_INVALID_VALUE
// The lock comes second, since a forked child may have inherited it held.
#define ENTER                 \
    TRY(check_initialised()); \
    std::lock_guard<std::recursive_mutex> held(driver().lock)
#define ENTER_CONTEXT \
    ENTER;            \
    TRY(check_context())
// A stream that was created carries its context. The default streams are the current context's.
#define ENTER_STREAM(stream) \
    ENTER;                   \
    if (stream <= CU_STREAM_PER_THREAD) TRY(check_context())
