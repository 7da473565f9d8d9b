"""A second process takes most of the device, and this one then asks for what it would otherwise have got.

It needs nothing but the driver.
"""

import ctypes
import subprocess
import sys

driver = ctypes.CDLL("libcuda.so.1")
context, address, free, total = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0


def take(share):
    return driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(int(free.value * share)))


if sys.argv[1:] == ["neighbour"]:
    print(take(0.78), flush=True)
    sys.stdin.read()
else:
    with subprocess.Popen(
        [sys.executable, __file__, "neighbour"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"0\n"
        sys.exit(take(0.3))
