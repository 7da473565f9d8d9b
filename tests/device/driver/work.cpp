// Work is accepted in any live context, and not done.
#include "state.h"

// What the generated stubs of calls that only give the device work end in.
extern "C" __attribute__((visibility("hidden"))) CUresult sim_accept() {
    ENTER_CONTEXT;
    return CUDA_SUCCESS;
}

static CUresult accept_on(CUstream stream) {
    ENTER_STREAM(stream);
    return CUDA_SUCCESS;
}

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
