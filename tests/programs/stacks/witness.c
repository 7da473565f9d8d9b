// A preload that comes after the shim. For each cudaMalloc it prints the address and the frames that libgcc finds, as a
// line of JSON. It prints "libgcc" when anyone else has libgcc walk.
#include <link.h>
#include <unwind.h>

#include "../common.h"

// Runs once the library is gone, and before the shim's dlclose has its answer.
void (*inside_dlclose)(void);

struct call {
    FILE *line;
    ElfW(Addr) address;
};

static int print_if_inside(struct dl_phdr_info *module, size_t size, void *data) {
    struct call *call = data;
    ElfW(Addr) offset = call->address - module->dlpi_addr;
    for (const ElfW(Phdr) *header = module->dlpi_phdr; header < module->dlpi_phdr + module->dlpi_phnum; header++)
        if (header->p_type == PT_LOAD && offset - header->p_vaddr < header->p_memsz)
            return fprintf(call->line, ", [\"%s\", %lu]", *module->dlpi_name ? module->dlpi_name : "exe", offset);
    return 0;
}

static _Unwind_Reason_Code print_frame(struct _Unwind_Context *frame, void *line) {
    struct call call = {line, _Unwind_GetIP(frame) - 1};
    if (_Unwind_GetIP(frame) && !dl_iterate_phdr(print_if_inside, &call)) fprintf(line, ", [null, %lu]", call.address);
    return _URC_NO_REASON;
}

static _Unwind_Reason_Code walk(_Unwind_Trace_Fn visit, void *data) {
    return ((__typeof__(&walk))dlsym(RTLD_NEXT, "_Unwind_Backtrace"))(visit, data);
}

_Unwind_Reason_Code _Unwind_Backtrace(_Unwind_Trace_Fn visit, void *data) {
    puts("\"libgcc\"");
    // A tail call, so that this leaves no frame.
    return walk(visit, data);
}

cudaError_t cudaMalloc(void **out, size_t bytes) {
    cudaError_t status = ((__typeof__(&cudaMalloc))dlsym(RTLD_NEXT, "cudaMalloc"))(out, bytes);
    char *text;
    size_t length;
    FILE *line = open_memstream(&text, &length);
    walk(print_frame, line);
    fclose(line);
    if (!status) printf("[%lu%s]\n", (size_t)*out, text);
    free(text);
    return status;
}

int dlclose(void *handle) {
    int status = ((__typeof__(&dlclose))dlsym(RTLD_NEXT, "dlclose"))(handle);
    if (inside_dlclose) inside_dlclose();
    return status;
}
