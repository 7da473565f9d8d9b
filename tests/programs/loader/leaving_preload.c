// Stands between the shim and the runtime, and lets the program leave a call from inside the shim's hook.
#include <dlfcn.h>
#include <stddef.h>

void leave_the_call(void);

int cudaMalloc(void **memory, size_t bytes) {
    leave_the_call();
    return ((int (*)(void **, size_t))dlsym(RTLD_NEXT, "cudaMalloc"))(memory, bytes);
}
