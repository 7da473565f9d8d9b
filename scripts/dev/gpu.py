"""Tells whether this machine has a real GPU."""

from __future__ import annotations

import ctypes


def real_gpu() -> str | None:
    """Its name and the driver's versions, from NVML."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    device, cuda = ctypes.c_void_p(), ctypes.c_int()
    name, driver = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)):
        return None
    # The stand-in for NVML names no card, so it is not taken for hardware if it is on the library path.
    if nvml.nvmlDeviceGetName(device, name, len(name)):
        return None
    nvml.nvmlSystemGetDriverVersion(driver, len(driver))
    nvml.nvmlSystemGetCudaDriverVersion_v2(ctypes.byref(cuda))
    return f"{name.value.decode()}, driver {driver.value.decode()}, CUDA {cuda.value // 1000}.{cuda.value % 1000 // 10}"


def cuda_major(gpu: str) -> int:
    """Of the newest CUDA that the driver of this `real_gpu` can run."""
    return int(gpu.rsplit("CUDA ", 1)[1].split(".")[0])
