"""Keeps every step's state in the framework that is named, until the device is full in about a hundred steps."""

import ctypes
import sys

driver, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
assert driver.cuInit(0) == driver.cuDeviceTotalMem_v2(ctypes.byref(total), 0) == 0
COUNT = total.value // 400


def jax():
    import jax

    # JAX raises the error only when the result is waited for.
    advance = jax.jit(lambda state: state * 2 + 1)
    return jax.numpy.zeros(COUNT), lambda state: advance(state).block_until_ready()


def tensorflow():
    import tensorflow as tf

    return tf.zeros(COUNT), tf.function(lambda state: state * 2 + 1)


def cupy():
    import cupy

    return cupy.zeros(COUNT, "float32"), lambda state: state * 2 + 1


first, advance = globals()[sys.argv[1]]()
states = [first]
while True:
    states.append(advance(states[-1]))
