"""Numba jobs that run out of memory."""

from numba import cuda

from launch import MIB, launch


def kept_results(fixed=False):
    results = []
    for _ in range(200):
        results = [*results[-3 if fixed else 0 :], cuda.device_array(8 * MIB, "uint8")]  # kept_results


def whole_volume(fixed=False):
    cuda.device_array((100 if fixed else 2000, 1000, 1000), "uint8")  # whole_volume


launch(globals())
