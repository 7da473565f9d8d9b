"""Measures how long an OOM takes with its report and the search for a holder, by the number of live chunks."""

from __future__ import annotations

from pathlib import Path

from .bench_jobs import in_pytorch, least, measure

MOST_SECONDS, MOST_RATIO = 0.5, 12


def added(shim: Path, chunks: int, rounds: int) -> float:
    command, settings = in_pytorch("failing", str(chunks)), {"SIM_MIB": "16384", "WHYOOM_AT_EXIT": "0"}
    watched = least([measure(shim, command, **settings) for _ in range(rounds)])
    bare = measure(None, command, **settings)
    print(
        f"an OOM with {chunks:,} live chunks: {watched['wall']:.2f} s ({watched['cpu']:.2f} s of CPU), "
        f"bare {bare['wall']:.3f} s"
    )
    return watched["wall"] - bare["wall"]


def run(shim: Path) -> bool:
    some, many = added(shim, 100_000, rounds=3), added(shim, 1_000_000, rounds=1)
    return some <= MOST_SECONDS and many <= MOST_RATIO * some
