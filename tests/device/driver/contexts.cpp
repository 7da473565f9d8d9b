// Contexts, and what is charged to them.
#include "state.h"

thread_local CUcontext current;

CUresult check_context() {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    return current->is_alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

int simContextCount() {
    std::lock_guard held(driver().lock);
    return driver().contexts.size();
}

CUresult charge_to(CUcontext context, size_t bytes) {
    if (!charge(context->device, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    context->charged += bytes;
    return CUDA_SUCCESS;
}

static CUresult start(CUcontext context, int device) {
    if (!is_device(device)) return CUDA_ERROR_INVALID_DEVICE;
    context->device = device;
    TRY(charge_to(context, simSetting("SIM_CONTEXT_MIB", 24) * MIB));
    context->is_alive = true;
    driver().contexts.insert(context);
    return CUDA_SUCCESS;
}

static void end(CUcontext context) {
    free_context_memory(context);
    used(context->device) -= context->charged;
    context->charged = 0;
    context->is_alive = false;
    driver().contexts.erase(context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    ENTER;
    CUcontext context = &driver().primary[device];
    if (!context->is_alive) TRY(start(context, device));
    context->users++;
    *out = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER;
    CUcontext context = &driver().primary[device];
    if (!context->users) return CUDA_ERROR_INVALID_CONTEXT;
    if (!--context->users) end(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    ENTER;
    end(&driver().primary[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    ENTER;
    *flags = driver().primary[device].flags;
    *is_active = driver().primary[device].is_alive;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
    ENTER;
    driver().primary[device].flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned, CUdevice device) {
    ENTER;
    CUcontext context = new CUctx_st;  // kept after its end, so that a stale handle is told from a live one
    TRY(start(context, device));
    *out = current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v3(CUcontext *out, CUexecAffinityParam *, int, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(out, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER;
    if (!driver().contexts.count(context)) return CUDA_ERROR_INVALID_CONTEXT;
    end(context);
    if (current == context) current = nullptr;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER;
    current = context;
    return CUDA_SUCCESS;
}

static thread_local std::vector<CUcontext> below_current;

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER;
    REQUIRE(context);
    below_current.push_back(current);
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *out) {
    ENTER;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if (out) *out = current;
    current = below_current.empty() ? nullptr : below_current.back();
    if (!below_current.empty()) below_current.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    TRY(check_initialised());
    *out = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out) {
    TRY(check_initialised());
    TRY(check_context());
    *out = current->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *out, CUcontext context) {
    if (!context) return cuCtxGetDevice(out);
    ENTER;
    if (!context->is_alive) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *out = context->device;
    return CUDA_SUCCESS;
}
