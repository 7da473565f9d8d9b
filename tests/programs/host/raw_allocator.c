// Gives Python a raw allocator that passes no hook.
#include <stddef.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *), PyMem_SetAllocator(int, void *);

static void *take(void *context, size_t bytes) { return __libc_malloc(bytes); }
static void *take_zeros(void *context, size_t count, size_t size) { return __libc_calloc(count, size); }
static void *resize(void *context, void *block, size_t bytes) { return __libc_realloc(block, bytes ? bytes : 1); }
static void give_back(void *context, void *block) { __libc_free(block); }

__attribute__((constructor)) static void install(void) {
    PyMem_SetAllocator(0, (void *[]){NULL, take, take_zeros, resize, give_back});
}
