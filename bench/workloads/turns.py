"""The side of a timed workload that takes turns with others. See `bench.jobs.in_turns`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator

REPEATS = 3


def turns(count: dict[str, int]) -> Iterator[str]:
    """Gives each name that is read a few times, and prints the CPU seconds that the caller took, over its count."""
    for name in map(str.strip, sys.stdin):
        times = []
        for _ in range(REPEATS):
            began = time.process_time()
            yield name
            times.append(time.process_time() - began)
        # The least, since the first finds the caches filled by another process.
        print(min(times) / count[name], flush=True)


def serve(works: dict[str, Callable[[], object]], count: dict[str, int]) -> int:
    """Does the work of each turn, and returns the sum of the counts."""
    done = 0
    for name in turns(count):
        works[name]()
        done += count[name]
    return done
