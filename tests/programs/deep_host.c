// Loads a library whose calls are bound to its own dependencies, ahead of any preload.
#include <dlfcn.h>

int main(void) { ((void (*)(void))dlsym(dlopen("./deep.so", RTLD_NOW | RTLD_DEEPBIND), "take_memory"))(); }
