"""Two threads run different graphs at the same time, and keep the results."""

import os
import runpy
import threading

import tensorflow as tf

both = threading.Barrier(2)
kept = []


def graph(name):
    @tf.function
    def run(x):
        with tf.control_dependencies([tf.py_function(lambda: both.wait() if kept[1:] else 0, [], tf.int32)]):
            return tf.matmul(x, x, name=name)

    return run


def first():
    kept.append(left(x))  # left


def second():
    kept.append(right(x))  # right


left, right, x = graph("left"), graph("right"), tf.ones((64, 64))
first()
second()
threads = [threading.Thread(target=lambda work=work: [work() for _ in range(20)]) for work in [first, second]]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
runpy.run_path(f"{os.path.dirname(__file__)}/signal_report.py")
