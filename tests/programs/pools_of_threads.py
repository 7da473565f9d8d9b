"""Takes memory on the threads of two libraries' pools: a loader's, which lasts for one call, and a lasting one."""

import ctypes
import os
import sys
import threading
from pathlib import Path

LIBRARY = """
import ctypes
from concurrent.futures import ThreadPoolExecutor

def take(mib):
    return ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), mib << 20)

def load(mib):
    with ThreadPoolExecutor() as pool:
        return pool.submit(take, mib).result()

def from_pretrained(mib, pool=ThreadPoolExecutor(1)):
    return pool.submit(take, mib).result()
"""
for name in ["transformers/core_model_loading.py", "lasting.py"]:
    file = Path("site-packages", name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(LIBRARY)
sys.path.insert(0, os.path.abspath("site-packages"))
loader, lasting = (__import__(name, fromlist=["load"]) for name in ["transformers.core_model_loading", "lasting"])

ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1 << 20)  # directly
print(loader.load(2))  # the first
print(loader.load(4))  # the second
print(lasting.from_pretrained(8), lasting.from_pretrained(16))
threading.stack_size(1 << 47)
try:
    loader.load(32)
except RuntimeError as error:
    print(error)
