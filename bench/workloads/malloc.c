// A loop of nothing but malloc and free, over 4,096 live blocks of 16 to 1,040 bytes. For each line that is read it takes
// a turn, and prints its figures.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LIVE = 4096, BALLAST = 64 << 20, REPEATS = 200000 };

static void *volatile blocks[LIVE], *volatile ballast;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    // With this much the process is watched in full.
    ballast = memset(malloc(BALLAST), 1, BALLAST);
    unsigned random = 1;
    while (getchar() != EOF) {
        double began = seconds(CLOCK_MONOTONIC);
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            random = random * 1664525 + 1013904223;
            free(blocks[random >> 20]);
            blocks[random >> 20] = malloc(16 + (random >> 8 & 1023));
        }
        double taken = seconds(CLOCK_MONOTONIC) - began;
        double others = seconds(CLOCK_PROCESS_CPUTIME_ID) - seconds(CLOCK_THREAD_CPUTIME_ID);
        printf("{\"seconds\": %f, \"other_threads\": %f}\n", taken, others);
        fflush(stdout);
    }
}
