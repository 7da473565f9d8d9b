"""Talks to the preloaded library. It cannot be loaded later, since by then CUDA's callers are bound to CUDA."""

from __future__ import annotations

import ctypes
import json
import shlex
import sys
from typing import Any

# A PyDLL keeps the GIL during a call, which the search for holders needs.
_PROCESS = ctypes.PyDLL(None)
_REPLY = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)

_HOW_TO_START = """whyoom is not preloaded in this process, and cannot be added to one that is running. Start it with

    whyoom run -- jupyter lab
    whyoom run -- python train.py

If others start Jupyter for you, make a kernel that has the preload, and choose it:

    {python} -m ipykernel install --user --name whyoom --env LD_PRELOAD "$(whyoom path)\""""


class NotWatchedError(RuntimeError):
    """The library is not in this process, or cannot answer."""


def is_watched() -> bool:
    """Whether the process was started with the preload."""
    return hasattr(_PROCESS, "whyoom_is_loaded")


def ask(question: str, seconds: float = 0, in_use_bytes: int = 0) -> Any:
    if not is_watched():
        raise NotWatchedError(_HOW_TO_START.format(python=shlex.quote(sys.executable)))
    if not hasattr(_PROCESS, "whyoom_ask_1"):
        raise NotWatchedError("the preloaded libwhyoom.so is of another release than this module: see `whyoom path`")
    answers: list[bytes] = []
    reply = _REPLY(lambda address, length: answers.append(ctypes.string_at(address, length)))
    _PROCESS.whyoom_ask_1(question.encode(), ctypes.c_double(seconds), ctypes.c_uint64(in_use_bytes), reply)
    if not answers:
        raise NotWatchedError(
            "whyoom cannot answer: host memory is short, or it has stepped aside and said why on stderr"
        )
    return json.loads(answers[0])
