// Stand-in for NVML. SIM_NVML makes it answer as in a container: own-namespace, host-pids, empty, no-bytes, or broken.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "sim.h"

// As on real cards, the total that NVML gives includes memory that the driver keeps for itself.
constexpr size_t RESERVED = 300 << 20;
constexpr unsigned HOST_PID_OFFSET = 5000000;

static bool answers_as(const char *mode) { return !strcmp(getenv("SIM_NVML") ?: "", mode); }
static int physical(nvmlDevice_t device) { return reinterpret_cast<intptr_t>(device) - 1; }

nvmlReturn_t nvmlInit_v2() { return answers_as("broken") ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS; }
nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t) { return "simulated NVML error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
    snprintf(version, room, "600.10.01");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = simSetting("SIM_DEVICES", 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
    if (index >= simSetting("SIM_DEVICES", 1)) return NVML_ERROR_NOT_FOUND;
    *out = reinterpret_cast<nvmlDevice_t>(intptr_t(index) + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *out) {
    const char shared[] = "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae";
    if (strncmp(uuid, shared, strlen(shared))) return NVML_ERROR_NOT_FOUND;
    return nvmlDeviceGetHandleByIndex_v2(strtol(uuid + strlen(shared), nullptr, 16), out);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *out) {
    return nvmlDeviceGetHandleByIndex_v2(strtol(strchr(id, ':') + 1, nullptr, 16), out);
}

// XLA logs an error each time that it cannot learn how the device is connected.
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t, unsigned *generation) {
    *generation = 4;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t, unsigned *lanes) {
    *lanes = 16;
    return NVML_SUCCESS;
}

// Every field reads as zero, and so there are no NVLinks.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->nvmlReturn = NVML_SUCCESS;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value = {};
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *out) {
    if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    out->used = simOwnBytes(physical(device)) + simOtherBytes(physical(device)) + simNeighboursBytes(physical(device));
    out->used = std::min<size_t>(out->used, simTotalBytes());
    out->free = simTotalBytes() - out->used;
    out->reserved = RESERVED;
    out->total = simTotalBytes() + RESERVED;
    return NVML_SUCCESS;
}

template <typename Process> static nvmlReturn_t list(nvmlDevice_t device, unsigned *count, Process *out) {
    std::vector<Process> processes;
    auto add = [&](unsigned pid, size_t bytes) {
        if (!bytes || answers_as("empty") || (answers_as("own-namespace") && pid != unsigned(getpid()))) return;
        Process process{};
        process.pid = pid + (answers_as("host-pids") ? HOST_PID_OFFSET : 0);
        process.usedGpuMemory = answers_as("no-bytes") ? NVML_VALUE_NOT_AVAILABLE : bytes;
        processes.push_back(process);
    };
    add(simSetting("SIM_OTHER_PID", getppid()), simOtherBytes(physical(device)));
    int pids[64];
    size_t bytes[64];
    for (int index = simNeighbours(physical(device), 64, pids, bytes); index--;) add(pids[index], bytes[index]);
    add(getpid(), simOwnBytes(physical(device)));
    bool fits = processes.size() <= *count;
    *count = processes.size();
    if (fits) std::copy(processes.begin(), processes.end(), out);
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v1_t *out) {
    return list(device, count, out);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *out) {
    return list(device, count, out);
}
