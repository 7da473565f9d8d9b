"""Allocates and frees from ever new code. Prints its resident bytes half way, and at the end.

It takes regions, or with a library built from telling_pool.c as its argument, chunks. What stays is made by a line that
made and freed another before all the rest.
"""

import ctypes
import sys
from pathlib import Path

runtime = ctypes.CDLL("libcudart.so.13")
pool = ctypes.CDLL(sys.argv[1]) if sys.argv[1:] else None
pointer = ctypes.c_void_p()
take = compile("pool.change(8) if pool else runtime.cudaMalloc(ctypes.byref(pointer), 8)", "kept.py", "exec")


def free():
    pool.change(ctypes.c_long(-8)) if pool else runtime.cudaFree(pointer)


for half in range(3):
    exec(take)
    if half == 2:
        break
    free()
    for index in range(80_000):
        exec(take.replace(co_filename=f"site-{half}-{index}.py"))
        free()
    print(int(Path("/proc/self/statm").read_text().split()[1]) << 12)
