// Work is accepted in any live context, and not done.
#include <cstdlib>
#include <cstring>

#include "state.h"

CUresult check_refusal(const char *call) { return strcmp(getenv("SIM_REFUSE") ?: "", call) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY; }

// What the generated stubs of calls that only give the device work end in.
extern "C" __attribute__((visibility("hidden"))) CUresult sim_accept() {
    ENTER_CONTEXT;
    return CUDA_SUCCESS;
}

static CUresult accept_on(CUstream stream) {
    ENTER_STREAM(stream);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **, void **) {
    return sim_accept() ?: check_refusal(__func__);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *, CUfunction, void **, void **) { return sim_accept() ?: check_refusal(__func__); }

// A stream is always idle, so the function's turn has come.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    TRY(accept_on(stream));
    function(data);
    return CUDA_SUCCESS;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void *data, unsigned) {
    TRY(accept_on(stream));
    function(stream, CUDA_SUCCESS, data);
    return CUDA_SUCCESS;
}
