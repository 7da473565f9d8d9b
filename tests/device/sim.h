// What the simulated driver tells beyond CUDA's own interface: to the NVML stand-in, and to tests.
// Devices are counted as NVML counts them, whatever CUDA_VISIBLE_DEVICES says.
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
long simSetting(const char *name, long fallback);
size_t simTotalBytes(void);
size_t simOwnBytes(int physical);
size_t simOtherBytes(int physical);
// Of the other living processes that share the devices through SIM_SHARED. Returns how many have memory on this one.
int simNeighbours(int physical, int room, int *pids, size_t *bytes);
size_t simNeighboursBytes(int physical);
// Prints the address and the size of each block that is live.
void simPrintBlocks(void);
int simContextCount(void);
// Calls that reached the driver in a child that was forked after cuInit.
int simCallsAfterFork(void);
#ifdef __cplusplus
}
#endif
