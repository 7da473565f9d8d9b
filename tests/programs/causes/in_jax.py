"""JAX jobs that run out of memory, and healthy ones that look as if they might."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from launch import MIB, launch

array = partial(jnp.zeros, dtype="uint8")


def initial(width, depth):
    return [jax.random.normal(key, (width, width)) * 0.02 for key in jax.random.split(jax.random.key(0), depth)]


def loss(weights, x):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return x.mean()


@jax.jit
def descend(weights, x):
    return jax.tree.map(lambda weight, slope: weight - slope, weights, jax.grad(loss)(weights, x))


def kept_checkpoints(fixed=False):
    weights, x, checkpoints = initial(512, 8), jnp.zeros((4, 512)), []
    for _ in range(200):
        weights = jax.block_until_ready(descend(weights, x))
        copy = jax.tree.map(jnp.copy, weights)  # kept_checkpoints
        checkpoints = [*checkpoints[-3 if fixed else 0 :], jax.block_until_ready(copy)]


def kernel_matrix(fixed=False):
    weights, points = initial(2048, 20), jnp.zeros(1000 if fixed else 30_000)
    jax.block_until_ready((weights, jax.jit(jnp.outer)(points, points)))  # kernel_matrix


def two_copies(fixed=False):
    """The weights come from one line, as a leak's would, and the first step is the next thing to allocate."""
    weights = initial(2048, 10 if fixed else 36)
    jax.block_until_ready(jax.jit(lambda weights: [weight * 2 for weight in weights])(weights))  # two_copies


def checkerboard(fixed=False):
    tiles = [array(30 * MIB) for _ in range(32)]  # checkerboard
    del tiles[::2]
    array(200 * MIB).block_until_ready()


def small_share(fixed=False):
    jax.block_until_ready([array(60 * MIB), array(60 * MIB), array(60 * MIB), array(60 * MIB)])  # small_share


def crowded(fixed=False):
    jax.block_until_ready([array(100 * MIB), array(100 * MIB), array(100 * MIB), array(100 * MIB)])  # crowded


def healthy():
    """Data is loaded, and a deep model is built, mapped over, differentiated eagerly and trained."""
    data = [jax.device_put(np.zeros((4096, 128), "float32")) for _ in range(70)]
    weights, x = initial(768, 60), jnp.zeros((1024, 768))
    moments = jax.tree.map(lambda weight: jnp.zeros_like(weight) + 1e-8, weights)
    jax.grad(loss)(weights, x)
    scale = jax.jit(lambda weights: [weight * 0.5 for weight in weights])
    for _ in range(60):
        weights = scale(weights)
    jax.block_until_ready((data, weights, moments))


launch(globals())
