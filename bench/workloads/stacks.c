// Prints the least time, in nanoseconds, of an allocation and of libgcc's walk, each under 3 frames and under 40 more.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unwind.h>

int cudaMalloc(void **, size_t);
int cudaFree(void *);

enum { BATCHES = 1000, CALLS = 100 };

// To an unwinder the stack ends here. It calls its second argument with its first.
void outermost(void (*)(void), void (*)(void (*)(void)));
__asm__(".pushsection .text; outermost: .cfi_startproc; .cfi_undefined rip; push %rax; call *%rsi; pop %rax; ret;"
        ".cfi_endproc; .popsection");

static double least;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static _Unwind_Reason_Code count(struct _Unwind_Context *frame, void *frames) {
    *(int *)frames += _Unwind_GetIP(frame) != 0;
    return _URC_NO_REASON;
}

static void allocate(void) {
    void *memory;
    if (cudaMalloc(&memory, 4096) || cudaFree(memory)) exit(1);
}

static void walk(void) {
    int frames = 0;
    _Unwind_Backtrace(count, &frames);
}

static void keep_one(void) {
    void *memory;
    if (cudaMalloc(&memory, 4096)) exit(1);
}

__attribute__((noipa)) static void batch(void (*work)(void)) {
    double began = now();
    for (int i = 0; i < CALLS; i++) work();
    double each = (now() - began) / CALLS;
    if (each < least) least = each;
}

// Each frame has its own call and its own size, and one in four has a frame pointer.
#define FRAME(name, next, room)                                    \
    __attribute__((noipa)) static void name(void (*work)(void)) { \
        room;                                                      \
        next(work);                                                \
        __asm__ volatile("" : : "r"(bytes));                       \
    }
#define FOUR(name, next)                                      \
    FRAME(name##3, next, char bytes[16 * __COUNTER__ + 16])   \
    FRAME(name##2, name##3, char bytes[16 * __COUNTER__])     \
    FRAME(name##1, name##2, char bytes[16 * __COUNTER__])     \
    FRAME(name, name##1, char bytes[64 + ((size_t)work & 1)])
#define TWENTY(name, next) \
    FOUR(name##a, next) FOUR(name##b, name##a) FOUR(name##c, name##b) FOUR(name##d, name##c) FOUR(name, name##d)
TWENTY(inner, batch)
TWENTY(forty, inner)

int main(void) {
    void (*const works[])(void) = {allocate, walk}, (*const depths[])(void (*)(void)) = {batch, forty};
    double times[4] = {1e9, 1e9, 1e9, 1e9};
    for (int i = 0; i < 4 * BATCHES; i++) {
        least = times[i % 4];
        outermost(works[i % 4 / 2], depths[i % 2]);
        times[i % 4] = least;
    }
    printf("%f %f %f %f\n", times[0], times[1], times[2], times[3]);
    outermost(keep_one, batch);
    outermost(keep_one, forty);
}
