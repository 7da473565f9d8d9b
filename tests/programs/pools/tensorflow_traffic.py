"""Leaves tensors of many sizes with holes between them, and then asks for too much inside a graph."""

import json
import random

import tensorflow as tf

random.seed(1)
kept = [tf.ones(random.randrange(1, 10 ** random.randrange(1, 8))) for _ in range(120)]
del kept[::3]
half = tf.ones((3, 5, 7), tf.float16)  # half
tripled = half * 3  # tripled
tall = tf.ones((2, 70_000, 3, 2), tf.int64)  # tall


@tf.function
def from_the_host():
    with tf.device("CPU"):
        noise = tf.random.uniform((11, 13))
    return noise * 2


doubled = from_the_host()


@tf.function
def layers(x):
    with tf.name_scope("first"):
        narrow = tf.matmul(x, x, transpose_a=True, name="product")
    with tf.name_scope("second"):
        return narrow, tf.matmul(x, x, transpose_b=True, name="product")


results = layers(tf.ones((300, 20)))  # fits
tall_input = tf.ones((50_000, 2))
try:
    tf.function(lambda x: tf.matmul(x, x, transpose_b=True, name="gram"))(tall_input)  # fails
except tf.errors.ResourceExhaustedError:
    print(json.dumps(tf.config.experimental.get_memory_info("GPU:0")))
