// Memory that can be unmapped under its tensors, in the two ways in which libraries do it: as the allocator of a
// torch.cuda.MemPool, and, with -DIN_FRONT, as a preload in front of cudaMalloc.
#include <cuda.h>

static struct Block {
    CUdeviceptr address;
    size_t bytes;
    CUmemGenericAllocationHandle handle;
} blocks[256];

static int back(struct Block *block) {
    CUmemAllocationProp about = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    return cuMemCreate(&block->handle, block->bytes, &about, 0) ?: cuMemMap(block->address, block->bytes, 0, block->handle, 0);
}

static void unback(struct Block *block) {
    if (block->handle) cuMemUnmap(block->address, block->bytes), cuMemRelease(block->handle);
    block->handle = 0;
}

void go_to_sleep(void) {
    for (struct Block *block = blocks; block < blocks + 256; block++) unback(block);
}

void wake_up(void) {
    for (struct Block *block = blocks; block < blocks + 256; block++)
        if (block->bytes) back(block);
}

void give_back(void *address) {
    for (struct Block *block = blocks; block < blocks + 256; block++)
        if (block->bytes && block->address == (CUdeviceptr)address) {
            unback(block);
            cuMemAddressFree(block->address, block->bytes);
            block->bytes = 0;
        }
}

void *take(size_t bytes) {
    struct Block *block = blocks;
    while (block->bytes) block++;
    if (cuMemAddressReserve(&block->address, block->bytes = bytes, 0, 0, 0)) return block->bytes = 0, NULL;
    return back(block) ? (give_back((void *)block->address), NULL) : (void *)block->address;
}

#ifdef IN_FRONT
int cudaMalloc(void **out, size_t bytes) { return (*out = take(bytes)) ? 0 : CUDA_ERROR_OUT_OF_MEMORY; }
int cudaFree(void *address) { return give_back(address), 0; }
#endif
