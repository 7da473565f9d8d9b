"""Measures the CPU time of an allocation and its free on one thread, and on eight at once."""

from __future__ import annotations

from pathlib import Path

from .jobs import chunk_workload, in_pytorch, least, measure

ROUNDS = 3
# Against the ratio of the bare job, whose threads may contend too.
MOST_RATIO = 1.5


def ratio(shim: Path, what: str, command: list[str | Path]) -> float:
    rounds = [[measure(preload, command, SIM_MIB="4096") for preload in [None, shim]] for _ in range(ROUNDS)]
    bare, watched = (least(figures) for figures in zip(*rounds))
    texts = [
        f"{it['one'] * 1e9:.0f} ns, on eight threads {it['eight'] * 1e9:.0f} ns (x{it['eight'] / it['one']:.2f})"
        for it in [watched, bare]
    ]
    print(f"{what}: {texts[0]}; bare {texts[1]}")
    return watched["eight"] / watched["one"] / (bare["eight"] / bare["one"])


def run(shim: Path) -> bool:
    with chunk_workload() as program:
        commands: dict[str, list[str | Path]] = {
            "a tensor": in_pytorch("threads"),
            "a cudaMalloc": [program, "regions"],
            "a chunk of a pool that has no lock": [program, "chunks"],
        }
        return max(ratio(shim, what, command) for what, command in commands.items()) <= MOST_RATIO
