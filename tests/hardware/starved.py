"""The framework that is named takes its share of the device at the start, and PyTorch then wants half of it."""

import sys

import torch

if sys.argv[1] == "jax":
    import jax

    kept = jax.numpy.ones(1000).block_until_ready()
else:
    import tensorflow as tf

    kept = tf.ones(1000)
torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device="cuda")
