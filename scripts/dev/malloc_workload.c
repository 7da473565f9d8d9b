// A loop of nothing but malloc and free, over 4,096 live blocks of 16 to 1,040 bytes. It prints the seconds that it
// would have taken at the pace of its quickest slice.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LIVE = 4096, BALLAST = 64 << 20, SLICES = 100 };

static void *volatile blocks[LIVE], *volatile ballast;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    // With this much the process is watched in full.
    ballast = memset(malloc(BALLAST), 1, BALLAST);
    unsigned random = 1;
    double least = 1e9;
    for (int slice = 0; slice < SLICES; slice++) {
        double began = seconds();
        for (long turns = count > 1 ? atol(arguments[1]) / SLICES : 0; turns > 0; turns--) {
            random = random * 1664525 + 1013904223;
            free(blocks[random >> 20]);
            blocks[random >> 20] = malloc(16 + (random >> 8 & 1023));
        }
        double taken = seconds() - began;
        if (taken < least) least = taken;
    }
    printf("{\"seconds\": %f}\n", least * SLICES);
}
