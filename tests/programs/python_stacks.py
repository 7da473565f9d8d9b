"""Allocates from many kinds of frame. Prints, for each size, the stack that `traceback` saw at that call.

It takes regions, or with a library built from telling_pool.c as its argument, chunks.
"""

import asyncio
import ctypes
import functools
import itertools
import json
import sys
import threading
import traceback
import types

# ctypes lets go of the GIL for the call.
malloc = ctypes.CDLL(sys.argv[1]).change if sys.argv[1:] else ctypes.CDLL("libcudart.so.13").cudaMalloc
expected = {}
sizes = {}


def take(*_):
    thread = threading.current_thread().name
    size = next(sizes.setdefault(thread, itertools.count(1 if thread == "MainThread" else 5000 * int(thread))))
    out = [] if sys.argv[1:] else [ctypes.byref(ctypes.c_void_p())]
    status, frames = malloc(*out, ctypes.c_size_t(size)), list(traceback.walk_stack(sys._getframe()))
    assert status == 0
    name = "co_qualname" if sys.version_info >= (3, 11) else "co_name"
    expected[size] = [[frame.f_code.co_filename, line, getattr(frame.f_code, name)] for frame, line in frames]
    frames.clear()  # it holds this frame, and a cycle would put off every __del__
    return size


def recurse(depth):
    return recurse(depth - 1) if depth else take()


def generate():
    yield take()
    yield from (take() for _ in range(2))
    try:
        yield
    finally:
        take()


async def wait():
    await asyncio.sleep(0)
    return take()


class Layer:
    made_in_a_class_body = take()

    def __init__(self):
        take()

    @property
    def weight(self):
        return take()

    def __getitem__(self, index):
        return take()

    def __del__(self):
        take()


def größe_λ():
    return [take() for _ in range(2)], sorted([2, 1], key=take), functools.reduce(lambda *_: take(), [1, 2])


def everything():
    recurse(3)
    list(generate())
    layer = Layer()
    max(
        layer.weight,
        layer[0],
    )
    größe_λ()
    try:
        raise ValueError
    except ValueError:
        take()


recurse(250)
asyncio.run(wait())
for _ in range(60):  # enough for the interpreter to specialise the bytecode
    everything()
threads = [threading.Thread(target=lambda: [everything() for _ in range(10)], name=str(n)) for n in range(1, 5)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()

# Long jumps in the line table, forwards and back, and names of every width.
exec(compile("def far():\n" + "\n" * 5000 + "    max(1,\n" + "\n" * 300 + "take(), take())\nfar()", "模型.py", "exec"))
exec(compile("x = 1\n" * 400 + "take(\n" + "\n" * 200 + "x)", "é🙂.py", "exec"))
exec(compile("take()", "café.py", "exec"))
types.FunctionType(recurse.__code__.replace(co_filename=type("Path", (str,), {})("subclass.py")), globals())(0)

# Code objects that are freed, and whose addresses come back.
for index in range(500):
    exec(compile("\n" * (index % 7) + "take()", f"generated{index}.py", "exec"))

json.dump(expected, sys.stdout)
