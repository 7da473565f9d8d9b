"""The jobs that bench_host times. Each prints the seconds that its loop would take at the pace of its quickest slice.

usage: host_workloads.py ordinary|wrapped TURNS
"""

from __future__ import annotations

import ctypes
import json
import re
import sys
import time

SLICE = 10


def is_wrapped() -> bool:
    """Whether the function that allocates objects lies in the shim."""
    allocator = (ctypes.c_size_t * 5)()
    ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "libwhyoom" in line]
    return any(int(start, 16) <= allocator[1] < int(end, 16) for start, end in ranges)


def turn(number: int) -> int:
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


def timed(numbers: range) -> float:
    began = time.perf_counter()
    for number in numbers:
        turn(number)
    return time.perf_counter() - began


def main() -> None:
    # With this much the process is watched in full. The objects are what makes the allocator be wrapped.
    kept = [b"x" * (64 << 20), [str(number) for number in range(1_000_000 if sys.argv[1] == "wrapped" else 0)]]
    turns = int(sys.argv[2])
    least = min(timed(range(first, first + SLICE)) for first in range(0, turns, SLICE))
    print(json.dumps({"seconds": least * turns / SLICE, "is_wrapped": is_wrapped(), "kept": len(kept)}))


if __name__ == "__main__":
    main()
