"""Leaves arrays of many sizes on every device, asks for too much, and prints JAX's own figures."""

import json
import random

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

random.seed(1)
kept = [jax.device_put(np.zeros(random.randrange(1, 10 ** random.randrange(1, 8)), "float32")) for _ in range(120)]
del kept[::3]
rows = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))
spread = jax.device_put(np.zeros((2 * 1001, 256), "float32"), rows)  # spread
doubled = jax.jit(lambda x: jax.numpy.tile(x, (1, 2)))(spread)  # doubled
points = jax.device_put(np.zeros(50_000, "float32"))
outer = jax.jit(jax.numpy.outer).lower(points, points).compile()
jax.block_until_ready((kept, doubled, points))
try:
    outer(points, points).block_until_ready()  # fails
except (RuntimeError, ValueError) as error:
    assert "RESOURCE_EXHAUSTED" in str(error)
    print(json.dumps([device.memory_stats() for device in jax.devices()]))
