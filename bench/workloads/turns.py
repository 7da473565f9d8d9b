"""The side of a timed workload that takes turns with others. See `bench_jobs.in_turns`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

REPEATS = 3


def serve(works: dict[str, Callable[[], object]], count: dict[str, int]) -> int:
    """For each name that is read, prints that work's CPU seconds over its count. Returns the sum of the counts."""

    def timed(name: str) -> float:
        began = time.process_time()
        works[name]()
        return time.process_time() - began

    done = 0
    for name in map(str.strip, sys.stdin):
        # The least, since the first finds the caches filled by another process.
        print(min(timed(name) for _ in range(REPEATS)) / count[name], flush=True)
        done += REPEATS * count[name]
    return done
