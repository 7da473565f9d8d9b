// Makes each call that may run out of memory though it allocates nothing, and ends at the first that fails.
#include <cuda.h>

int main(void) {
    CUcontext context;
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
    CUstream stream;
    CUmemAllocationProp about = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUlaunchConfig how = {};
    size_t bytes = 2 << 20;
    return cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, 0) ?: cuCtxSetCurrent(context)
        ?: cuMemAddressReserve(&address, bytes, 0, 0, 0) ?: cuMemCreate(&handle, bytes, &about, 0)
        ?: cuMemMap(address, bytes, 0, handle, 0) ?: cuMemSetAccess(address, bytes, NULL, 0) ?: cuStreamCreate(&stream, 0)
        ?: cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL) ?: cuLaunchKernelEx(&how, NULL, NULL, NULL);
}
