// Jobs whose peak and growth are known to the byte.
#include "../common.h"

static void *take(size_t bytes) {
    void *address;
    OK(cudaMalloc(&address, bytes));
    return address;
}

static void steps(int count) {
    for (int step = 0; step < count; step++) OK(cudaFree(take(MIB)));
}

// Its peak of 110 MiB is over at once.
static void spike(void) {
    void *weights, *scratch;
    OK(cudaMalloc(&weights, 80 * MIB));  // weights
    OK(cudaMalloc(&scratch, 30 * MIB));  // scratch
    OK(cudaFree(scratch));
    steps(100);
    OK(cudaFree(weights));
}

static void steady(void) { steps(100); }

static void brief(void) { steps(3); }

// Keeps 2 MiB at every so many steps up to the last given, and gives it all back at the end.
static void keep(int every, int last) {
    void *kept[200];
    int count = 0;
    for (int step = 0; step < 200; step++) {
        if (step % every == 0 && step <= last) OK(cudaMalloc(&kept[count++], 2 * MIB));  // kept
        steps(4);
    }
    while (count) OK(cudaFree(kept[--count]));
}

static void seldom(void) { keep(40, 200); }

static void cache(void) { keep(1, 30); }

static void epochs(void) {
    for (int epoch = 0; epoch < 3; epoch++) keep(2, 200);
}

static void fails(void) { spike(), exit(7); }

static void oom(void) { take(TOO_MUCH); }

static void hard_exit(void) { steady(), _exit(0); }

static void terminated(void) { steady(), raise(SIGTERM); }

static void killed(void) { steady(), raise(SIGKILL); }

static void becomes_another(void) { spike(), execl("/proc/self/exe", "native", "steady", NULL); }

static void only_managed(void) {
    void *address;
    OK(cudaMallocManaged(&address, 200 * MIB, cudaMemAttachGlobal));
}

static void second_device(void) {
    steady();
    OK(cudaSetDevice(1));
    spike();
}

int main(int argc, char **argv) {
    SCENARIO(spike);
    SCENARIO(steady);
    SCENARIO(brief);
    SCENARIO(seldom);
    SCENARIO(cache);
    SCENARIO(epochs);
    SCENARIO(fails);
    SCENARIO(oom);
    SCENARIO(hard_exit);
    SCENARIO(terminated);
    SCENARIO(killed);
    SCENARIO(becomes_another);
    SCENARIO(only_managed);
    SCENARIO(second_device);
    return 98;
}
