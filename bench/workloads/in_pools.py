"""What scripts/bench times in TensorFlow, JAX and CuPy: as little work as can be for each chunk.

It takes turns, and then prints how many chunks it made in all.
"""

import json
import sys
from collections.abc import Callable

from turns import serve

DEPTH, CHUNKS = 20, 500


def tensorflow() -> Callable[[], object]:
    """Ops of one graph, which run on TensorFlow's own threads."""
    import tensorflow as tf

    tf.config.threading.set_inter_op_parallelism_threads(1)

    def graph() -> None:
        with tf.name_scope("model/encoder_block/feed_forward"):
            for _ in range(CHUNKS):
                tf.raw_ops.Empty(shape=[4, 32], dtype=tf.float32)

    function: Callable[[], object] = tf.function(graph, autograph=False).get_concrete_function()
    return function


def jax() -> Callable[[], object]:
    """Results of one compiled function."""
    import jax

    x = jax.numpy.zeros((CHUNKS, 128))
    split = jax.jit(list)
    return lambda: jax.block_until_ready(split(x)[0])


def cupy() -> Callable[[], object]:
    import cupy

    def arrays() -> None:
        for _ in range(CHUNKS):
            cupy.ndarray(128, "float32")

    return arrays


def nested(work: Callable[[], object], depth: int) -> object:
    return nested(work, depth - 1) if depth > 0 else work()


if __name__ == "__main__":
    work = globals()[sys.argv[1]]()
    print(json.dumps({"chunks": serve({"chunk": lambda: nested(work, DEPTH)}, {"chunk": CHUNKS})}))
