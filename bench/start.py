"""Measures what the preload adds to a process that does nothing."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from pathlib import Path

from dev import cache

ROUNDS = 1000
MOST_SECONDS = 1e-3


def once(preload: Path | None) -> float:
    environment = dict(os.environ, LD_PRELOAD=str(preload or ""))
    began = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
    return time.perf_counter() - began


def run(shim: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, "empty.so")
        cache.run("gcc", "-shared", "-x", "c", os.devnull, "-o", empty)
        rounds = [[once(preload) for preload in [None, shim, empty]] for _ in range(ROUNDS)]
    bare, watched, peer = (statistics.median(times) * 1e3 for times in zip(*rounds))
    added, least = watched - bare, peer - bare
    print(f"starting /bin/true: {bare:.2f} ms bare, {added:.2f} ms added; an empty preload adds {least:.2f} ms")
    return bool(added <= MOST_SECONDS * 1e3)
