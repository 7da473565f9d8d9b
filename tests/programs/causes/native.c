// Programs in plain CUDA C. The lines that a finding may point at end with the program's name.
#include "../common.h"

static int fixed;
static void *memory;

static void *take(size_t bytes) {
    void *taken;
    if (cudaMalloc(&taken, bytes)) exit(1);  // early_return
    return taken;
}

static void relax(int step) {
    void *residual = take(6 * MIB);
    for (int sweep = 0; sweep < 5; sweep++) OK(cudaFree(take(MIB)));
    if (step % 2 && !fixed) return;
    OK(cudaFree(residual));
}

static void early_return(void) {
    for (int step = 0; step < 1000; step++) relax(step);
}

static void async_scratch(void) {
    for (int step = 0; step < 1000; step++) {
        void *input, *scratch;
        if (cudaMallocAsync(&input, 8 * MIB, NULL)) exit(1);
        if (cudaMallocAsync(&scratch, 2 * MIB, NULL)) exit(1);  // async_scratch
        OK(cudaFreeAsync(input, NULL));
        if (fixed) OK(cudaFreeAsync(scratch, NULL));
    }
}

static void nothing_ever_freed(void) {
    for (int step = 0; step < 600; step++) {
        if (cudaMalloc(&memory, 2 * MIB)) exit(1);  // nothing_ever_freed
        if (fixed) OK(cudaFree(memory));
    }
}

static void pool_keeps_everything(void) {
    cudaMemPool_t pool;
    unsigned long long keep = fixed ? 0 : ~0ull;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
    OK(cudaMallocAsync(&memory, 800 * MIB, NULL));
    OK(cudaFreeAsync(memory, NULL));
    OK(cudaDeviceSynchronize());
    if (cudaMalloc(&memory, 400 * MIB)) exit(1);  // pool_keeps_everything
}

static void one_grid(void) {
    if (cudaMalloc(&memory, (fixed ? 700 : 1400) * MIB)) exit(1);  // one_grid
}

static void negative_size(void) {
    take(MIB);
    if (cudaMalloc(&memory, -8)) exit(1);
}

static void modest_solver(void) {
    for (int field = 0; field < 2; field++)
        if (cudaMalloc(&memory, 140 * MIB)) exit(1);  // modest_solver
}

static void layers_then_steps(void) {
    for (int layer = 0; layer < 150; layer++) take(4 * MIB);
    for (int step = 0; step < 500; step++) OK(cudaFree(take((1 + step % 9) * 20 * MIB)));
}

int main(int argc, char **argv) {
    fixed = argc > 2;
    SCENARIO(early_return);
    SCENARIO(async_scratch);
    SCENARIO(nothing_ever_freed);
    SCENARIO(pool_keeps_everything);
    SCENARIO(one_grid);
    SCENARIO(negative_size);
    SCENARIO(modest_solver);
    SCENARIO(layers_then_steps);
    return 98;
}
