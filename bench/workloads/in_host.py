"""The jobs that bench_host times. For each line that is read they take a turn, and print its figures.

usage: host_workloads.py ordinary|wrapped
"""

from __future__ import annotations

import ctypes
import json
import re
import sys
import time

REPEATS = 5


def is_wrapped() -> bool:
    """Whether the function that allocates objects lies in the shim."""
    allocator = (ctypes.c_size_t * 5)()
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "libwhyoom" in line]
    return any(int(start, 16) <= allocator[1] < int(end, 16) for start, end in ranges)


def work(number: int) -> int:
    """Parses, sorts, formats and searches, as the Python between a trainer's steps does."""
    records = [
        {"id": number + index, "name": f"item {index * 7919 % 1000}", "score": index / 7} for index in range(300)
    ]
    ranked = sorted(json.loads(json.dumps(records)), key=lambda record: (record["name"], record["score"]))
    text = "\n".join("{id}: {name} ({score:.2f})".format(**record) for record in ranked)
    counts: dict[str, int] = {}
    for word in re.findall(r"\w+", text):
        counts[word] = counts.get(word, 0) + 1
    return len(counts) + len(text.encode() * 20)


def main() -> None:
    # With this much the process is watched in full.
    kept = b"x" * (64 << 20)
    # Many objects, some of which are replaced, keep the allocator wrapped.
    objects = [str(number) for number in range(1_000_000 if sys.argv[1] == "wrapped" else 0)]
    for turn, _ in enumerate(sys.stdin):
        for index in range(turn % 200, len(objects), 200):
            objects[index] = str(index)
        began = time.perf_counter()
        for number in range(REPEATS):
            work(number)
        figures = {"seconds": time.perf_counter() - began, "other_threads": time.process_time() - time.thread_time()}
        print(json.dumps(figures | {"is_wrapped": is_wrapped(), "kept": len(kept)}), flush=True)


if __name__ == "__main__":
    main()
