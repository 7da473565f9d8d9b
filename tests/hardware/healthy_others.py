"""Healthy jobs of the frameworks other than PyTorch. The argument picks one."""

import sys
from concurrent.futures import ThreadPoolExecutor


def jax_descent(weights, loss, batch):
    import jax

    @jax.jit
    def step(weights, speeds):
        speeds = jax.tree.map(lambda speed, slope: 0.9 * speed + slope, speeds, jax.grad(loss)(weights, batch))
        return jax.tree.map(lambda weight, speed: weight - 1e-6 * speed, weights, speeds), speeds

    state = weights, jax.tree.map(jax.numpy.zeros_like, weights)
    for _ in range(100):
        state = step(*state)
    return jax.block_until_ready(state)


def jax():
    """The weights are many, and with their speeds they take a good part of a small device."""
    import jax.numpy as jnp

    weights = [jnp.ones((512, 1024)) for _ in range(60)]
    jax_descent(weights, lambda weights, x: sum(jnp.tanh(x @ weight).sum() for weight in weights), jnp.ones((8, 512)))


def jax_cudnn():
    """With little room left, XLA's autotuning asks for workspaces that it cannot have."""
    import jax

    def loss(weights, x):
        for weight in weights:
            x = jax.nn.relu(jax.lax.conv(x, weight, (1, 1), "SAME"))
        return x.mean()

    weights, batch = [jax.numpy.ones((64, 64, 5, 5))] * 3, jax.numpy.ones((32, 64, 128, 128))
    stats = batch.device.memory_stats()
    filler = jax.numpy.zeros((stats["pool_bytes"] - stats["bytes_in_use"] - (2 << 30)) // 4)
    jax_descent(weights, loss, batch)
    del filler


def keras():
    import keras
    import numpy

    model = keras.Sequential([keras.Input((512,)), *[keras.layers.Dense(512, "relu") for _ in range(4)]])
    model.compile("adam", "mse")
    model.fit(numpy.zeros((4096, 512)), numpy.zeros((4096, 512)), batch_size=64, epochs=2, verbose=0)


def cupy():
    """Each array is larger than the last, so the pool's cache fills the device and must be given back."""
    import cupy

    def work(size):
        with cupy.cuda.Stream():
            return float((cupy.ones(size) * 2).sum())

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(1, 20_000, 100)))
    for share in range(20, 30):
        cupy.empty(cupy.cuda.runtime.memGetInfo()[1] // 100 * share, "uint8")


globals()[sys.argv[1]]()
print(sys.argv[1], "finished")
