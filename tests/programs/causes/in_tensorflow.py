"""TensorFlow and Keras jobs that run out of memory, and healthy ones that look as if they might."""

from functools import partial

import keras
import numpy as np
import tensorflow as tf

from launch import MIB, launch

array = partial(tf.zeros, dtype=tf.int8)


def dense(width, depth, **options):
    model = keras.Sequential([keras.Input((width,)), *[keras.layers.Dense(width, "relu") for _ in range(depth)]])
    model.compile("adam", "mse", **({"jit_compile": False} | options))
    return model


def next_word(fixed=False):
    words = keras.layers.Dense(2000 if fixed else 250_000, activation="softmax", name="words")
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), words], name="writer")
    model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=False)
    model.fit(np.zeros((2048, 8)), np.zeros(2048, "int32"), batch_size=2048, verbose=0)  # next_word


def kept_logits(fixed=False):
    layer, batch, logits = keras.layers.Dense(2048, name="head"), tf.zeros((1024, 16)), []
    predict = tf.function(lambda batch: layer(batch))
    for _ in range(150):
        result = predict(batch)  # kept_logits
        logits.append(result.numpy().max() if fixed else result)


def kept_models(fixed=False):
    rows, trials = np.zeros((4, 2048), "float32"), []
    for _ in range(12):
        model = keras.Sequential([keras.Input((2048,)), *[keras.layers.Dense(2048) for _ in "ab"]])  # kept_models
        model.compile("adam", "mse", jit_compile=False)
        model.fit(rows, rows, verbose=0)
        trials.append(model)
        if fixed:
            del model, trials[0]
            keras.backend.clear_session()


def large_batch(fixed=False):
    rows = np.zeros((512 if fixed else 40_000, 256), "float32")
    dense(256, 30).fit(rows, rows, batch_size=len(rows), verbose=0)  # large_batch


def checkerboard(fixed=False):
    tiles = [array(30 * MIB) for _ in range(24)]  # checkerboard
    del tiles[::2]
    array(200 * MIB)


def low_limit(fixed=False):
    [gpu] = tf.config.list_physical_devices("GPU")
    tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(600 if fixed else 128)])
    return array(50 * MIB), array(50 * MIB), array(50 * MIB)  # low_limit


def crowded(fixed=False):
    return array(100 * MIB), array(100 * MIB), array(100 * MIB), array(100 * MIB)  # crowded


def healthy():
    """A deep model is built, trained with and without XLA, and run eagerly under a tape."""
    rows = np.zeros((512, 768), "float32")
    model = dense(768, 52)
    model.fit(rows, rows, batch_size=8, verbose=0)
    for _ in range(2):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(tf.zeros((512, 768))))
        tape.gradient(loss, model.trainable_weights)
    dense(768, 2, jit_compile=True).fit(rows, rows, batch_size=8, verbose=0)


launch(globals())
