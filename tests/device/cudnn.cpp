// Stand-in for cuDNN, built for each MAJOR release. XLA compiles nothing without a handle; there are no convolutions.
#include <library_types.h>

#include <cstddef>

// Clients take any minor release that is no older than their own.
constexpr int MINOR = 99;

extern "C" {
size_t cudnnGetVersion() { return MAJOR < 9 ? MAJOR * 1000 + 999 : MAJOR * 10000 + MINOR * 100; }

int cudnnGetProperty(libraryPropertyType type, int *value) {
    *value = type == MAJOR_VERSION ? MAJOR : type == MINOR_VERSION ? MINOR : 0;
    return 0;
}

int cudnnCreate(void **handle) {
    static char only;
    *handle = &only;
    return 0;
}

int cudnnDestroy(void *) { return 0; }
int cudnnSetStream(void *, void *) { return 0; }
}
