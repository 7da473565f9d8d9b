// One rank of a job. Each argument is DEVICE:MIB to take, or "wait" for the end of its input.
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(int count, char **arguments) {
    for (int index = 1; index < count; index++) {
        int device;
        size_t mib;
        void *block;
        if (sscanf(arguments[index], "%d:%zu", &device, &mib) != 2) {
            puts("waiting");
            fflush(stdout);
            getchar();
        } else if (cudaSetDevice(device) || cudaMalloc(&block, mib << 20)) {  // take
            return 1;
        }
    }
}
