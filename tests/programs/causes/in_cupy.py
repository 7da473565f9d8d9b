"""CuPy jobs that run out of memory."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cupy

from launch import MIB, launch

array = partial(cupy.empty, dtype="uint8")


def kept_frames(fixed=False):
    def simulate():
        field, frames = cupy.zeros((1024, 1024)), []
        for _ in range(200):
            field = field * 0.5 + 1  # kept_frames
            frames.append(float(field[0, 0]) if fixed else field)

    ThreadPoolExecutor().submit(simulate).result()


def all_pairs(fixed=False):
    points = cupy.zeros(1000 if fixed else 20_000)
    points[:, None] - points[None, :]  # all_pairs


def many_fields(fixed=False):
    size = (50 if fixed else 180) * MIB
    return array(size), array(size), array(size), array(size), array(size), array(size), array(size)  # many_fields


def split_block(fixed=False):
    array(700 * MIB)
    if fixed:
        cupy.get_default_memory_pool().free_all_blocks()
    scratch = array(300 * MIB)
    kept = array(1 * MIB)  # split_block
    del scratch
    return kept, array(600 * MIB)


def pool_limit(fixed=False):
    cupy.get_default_memory_pool().set_limit(0 if fixed else 100 * MIB)
    return array(40 * MIB), array(40 * MIB), array(40 * MIB)  # pool_limit


def crowded(fixed=False):
    return array(100 * MIB), array(100 * MIB), array(100 * MIB), array(100 * MIB)  # crowded


launch(globals())
