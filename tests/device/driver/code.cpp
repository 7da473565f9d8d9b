// Modules, the kernels and variables in them, and executable graphs. Images are never read, so any name is found.
#include <string>

#include "state.h"

struct CUmod_st {
    CUcontext context;
    size_t charged;
    std::map<std::string, CUdeviceptr> variables;
};

// Each module and each executable graph costs SIM_CODE_MIB.
template <typename Handle> static CUresult load(Handle *out) {
    ENTER_CONTEXT;
    size_t bytes = simSetting("SIM_CODE_MIB", 2) * MIB;
    TRY(charge_to(current, bytes));
    *out = reinterpret_cast<Handle>(new CUmod_st{current, bytes, {}});
    return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule *out, const char *) { return load(out); }
CUresult cuModuleLoadData(CUmodule *out, const void *) { return load(out); }
CUresult cuModuleLoadFatBinary(CUmodule *out, const void *) { return load(out); }
CUresult cuModuleLoadDataEx(CUmodule *out, const void *, unsigned, CUjit_option *, void **) { return load(out); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph, unsigned long long) { return load(out); }

CUresult cuLibraryLoadData(CUlibrary *out, const void *, CUjit_option *, void **, unsigned, CUlibraryOption *, void **,
                           unsigned count) {
    REQUIRE(count == 0);  // the eighth argument travels on the stack
    return load(out);
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER_CONTEXT;
    REQUIRE(module);
    for (auto &[name, address] : module->variables) {
        driver().blocks.erase(address);
        return_addresses(address);
    }
    size_t refund = std::min(module->charged, module->context->charged);  // a reset has given it back already
    module->context->charged -= refund;
    used(module->context->device) -= refund;
    delete module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    ENTER_CONTEXT;
    REQUIRE(out && module && name);
    *out = reinterpret_cast<CUfunction>(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *out, size_t *bytes, CUmodule module, const char *name) {
    ENTER_CONTEXT;
    REQUIRE(module && name);
    CUdeviceptr &address = module->variables[name];
    if (!address) address = take_addresses(PAGE, 512);
    driver().blocks[address] = {Block::Variable, PAGE, 0, module->context->device, nullptr, nullptr};
    if (out) *out = address;
    if (bytes) *bytes = PAGE;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction) {
    ENTER_CONTEXT;
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
        case CU_FUNC_ATTRIBUTE_NUM_REGS: *value = 40; break;
        case CU_FUNC_ATTRIBUTE_PTX_VERSION:
        case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *value = 80; break;
        default: *value = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction, int, size_t, unsigned) {
    ENTER_CONTEXT;
    *blocks = 2;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction kernel, int threads, size_t shared) {
    return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads, shared, 0);
}
