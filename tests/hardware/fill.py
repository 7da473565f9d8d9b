"""Fills the device through the framework that is named, prints its figures, and waits for stdin to close."""

import json
import os
import sys

BLOCK = 64 << 20
kept = []


def pytorch():
    import torch

    model = torch.nn.Linear(256, 256).cuda()
    model(torch.randn(64, 256, device="cuda")).sum().backward()
    kept.append(model)
    try:
        while True:
            kept.append(torch.empty(BLOCK + 512, dtype=torch.uint8, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        free, total = torch.cuda.mem_get_info()
        figures = {"in_use": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}
        return {"pool": "pytorch", "free": free, "total": total, **figures}


def cupy():
    import cupy

    pool = cupy.get_default_memory_pool()
    kept.extend([cupy.ones(size) * 2 for size in range(1, 5000, 100)][::3])
    try:
        while True:
            kept.append(cupy.empty(BLOCK, dtype="uint8"))
    except cupy.cuda.memory.OutOfMemoryError:
        free, total = cupy.cuda.runtime.memGetInfo()
        figures = {"in_use": pool.used_bytes(), "reserved": pool.total_bytes()}
        return {"pool": "cupy", "free": free, "total": total, **figures}


def jax():
    import jax

    try:
        while True:
            kept.append(jax.numpy.zeros(BLOCK, "uint8").block_until_ready())
    except (RuntimeError, ValueError) as error:
        assert "RESOURCE_EXHAUSTED" in str(error), error
        stats = kept[0].device.memory_stats()
    # Only the BFC pool keeps exact figures. The others have scratch memory beside the arrays.
    if "XLA_PYTHON_CLIENT_ALLOCATOR" in os.environ:
        return {"in_use": sum(array.nbytes for array in kept), "beside": BLOCK}
    # The zero that the failed array was to be filled with has gone by now.
    return {"pool": "jax", "in_use": stats["bytes_in_use"], "beside": 256, "reserved": stats["pool_bytes"]}


def tensorflow():
    import tensorflow as tf

    try:
        while True:
            kept.append(tf.zeros(BLOCK // 4))
    except tf.errors.ResourceExhaustedError:
        return {
            "pool": "tensorflow",
            "in_use": tf.config.experimental.get_memory_info("GPU:0")["current"],
            "beside": 256,
        }


def numba():
    from numba import cuda

    try:
        while True:
            kept.append(cuda.device_array(BLOCK, "uint8"))
    except Exception as error:
        assert "OUT_OF_MEMORY" in str(error), error
        return {"in_use": BLOCK * len(kept)}


print(json.dumps(globals()[sys.argv[1]]()), flush=True)
sys.stdin.read()
