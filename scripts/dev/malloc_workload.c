// A loop of nothing but malloc and free, over 4,096 live blocks of 16 to 1,040 bytes. It prints the seconds that it took.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LIVE = 4096, BALLAST = 64 << 20 };

static void *volatile blocks[LIVE], *volatile ballast;

int main(int count, char **arguments) {
    // With this much the process is watched in full.
    ballast = memset(malloc(BALLAST), 1, BALLAST);
    struct timespec began, ended;
    unsigned random = 1;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (long turns = count > 1 ? atol(arguments[1]) : 0; turns > 0; turns--) {
        random = random * 1664525 + 1013904223;
        free(blocks[random >> 20]);
        blocks[random >> 20] = malloc(16 + (random >> 8 & 1023));
    }
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("{\"seconds\": %f}\n", ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) / 1e9);
}
