// Allocates with no framework in the way, and prints its figures as JSON. It tells of its chunks as PyTorch does, by a
// call into another library, which is this file built with -DPROFILER.
#include <stddef.h>

void tell(void *address, long change, size_t allocated, size_t reserved, short device) __asm__(
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

#ifdef PROFILER
void tell(void *address, long change, size_t allocated, size_t reserved, short device) {}
#else
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int cudaMalloc(void **, size_t);
int cudaFree(void *);

enum { CUDA = 1, CHUNK = 512, PLACES = 1 << 21, THREADS = 8, FOR_A_THREAD = 40000, ROUNDS = 3 };

static char *region;

static void take(long place) { tell(region + place % PLACES * CHUNK, CHUNK, 0, 0, CUDA); }
static void give_back(long place) { tell(region + place % PLACES * CHUNK, -CHUNK, 0, 0, CUDA); }

static void *chunks(void *thread) {
    for (int i = 0; i < FOR_A_THREAD; i++) take((long)thread), give_back((long)thread);
    return NULL;
}

static void *regions(void *thread) {
    void *memory;
    for (int i = 0; i < FOR_A_THREAD; i++)
        if (cudaMalloc(&memory, 4096) || cudaFree(memory)) exit(1);
    return NULL;
}

// The mean, since the least would be of a round in which the threads happened not to meet.
static double cpu_seconds_each(void *(*work)(void *), long count) {
    pthread_t threads[THREADS];
    clock_t began = clock();
    for (int round = 0; round < ROUNDS * THREADS / count; round++) {
        for (long i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)i);
        for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
    }
    return (double)(clock() - began) / CLOCKS_PER_SEC / (ROUNDS * THREADS * FOR_A_THREAD);
}

static void on_threads(void *(*work)(void *)) {
    double one = cpu_seconds_each(work, 1), eight = cpu_seconds_each(work, THREADS);
    printf("{\"one\": %g, \"eight\": %g, \"chunks\": %d}\n", one, eight, 2 * ROUNDS * THREADS * FOR_A_THREAD);
}

static long status_bytes(const char *field) {
    char text[4096] = {0};
    FILE *file = fopen("/proc/self/status", "r");
    if (!file || !fread(text, 1, sizeof text - 1, file) || fclose(file)) exit(1);
    return 1024 * atol(strstr(text, field) + strlen(field));
}

// By the peak, so that a table counts twice while it is being copied.
static void filling(void) {
    enum { MOST = 1100000 };
    take(0);
    double before = status_bytes("VmRSS:"), worst = 0;
    for (long live = 1; live < MOST; live++) {
        take(live);
        double each = live >= 100000 && live % 1000 == 0 ? (status_bytes("VmHWM:") - before) / live : 0;
        if (each > worst) worst = each;
    }
    for (long live = 0; live < MOST; live++) give_back(live);
    printf("{\"bytes\": %f, \"chunks\": %d}\n", worst, MOST);
}

static void churning(void) {
    enum { LIVE = 10000, MADE = 50000000 };
    long early = 0;
    for (long made = 0; made < MADE; made++) {
        take(made);
        if (made >= LIVE) give_back(made - LIVE);
        if (made == MADE / 10) early = status_bytes("RssAnon:");
    }
    printf("{\"drift\": %ld, \"chunks\": %d}\n", status_bytes("RssAnon:") - early, MADE);
}

int main(int count, char **arguments) {
    if (count != 2 || cudaMalloc((void **)&region, (size_t)PLACES * CHUNK)) return 1;
    if (!strcmp(arguments[1], "chunks")) on_threads(chunks);
    if (!strcmp(arguments[1], "regions")) on_threads(regions);
    if (!strcmp(arguments[1], "filling")) filling();
    if (!strcmp(arguments[1], "churning")) churning();
}
#endif
