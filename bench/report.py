"""Measures how long an OOM takes with its report and the search for a holder, by the number of live chunks."""

from __future__ import annotations

from pathlib import Path

from .jobs import in_pytorch, least, measure

MOST_SECONDS, MOST_RATIO = 0.5, 12
MIB = 1 << 20
# Each at a size that real jobs reach, and at ten times that.
VAST = {"depth": 500, "stacks": 10_000, "sizes": 300}
MOST_RAM, MOST_RAM_FOR_A_CHUNK, MOST_SECONDS_IN_ALL = 128 * MIB, 1024, 2


def added(shim: Path, chunks: int, rounds: int) -> float:
    command, settings = in_pytorch("failing", str(chunks)), {"SIM_MIB": "16384", "WHYOOM_AT_EXIT": "0"}
    watched = least([measure(shim, command, **settings) for _ in range(rounds)])
    bare = measure(None, command, **settings)
    print(
        f"an OOM with {chunks:,} live chunks: {watched['wall']:.2f} s ({watched['cpu']:.2f} s of CPU), "
        f"bare {bare['wall']:.3f} s"
    )
    return watched["wall"] - bare["wall"]


def is_bounded(shim: Path, kind: str, size: int, is_usual: bool) -> bool:
    command = in_pytorch("vast", kind, str(size))
    watched, bare = (measure(it, command, WHYOOM_AT_EXIT="0", WHYOOM_GROWTH="off") for it in [shim, None])
    seconds, ram = watched["wall"] - bare["wall"], watched["ram"] - bare["ram"]
    disk = watched["disk"]
    print(f"OOMs with {kind} {size:,}: {seconds:.2f} s, {ram / MIB:.0f} MiB of RAM, {disk / MIB:.1f} MiB on disk")
    is_quick = seconds <= MOST_SECONDS_IN_ALL + watched["wall"] / 20
    return ram <= MOST_RAM + MOST_RAM_FOR_A_CHUNK * watched["chunks"] and (is_quick or not is_usual)


def run(shim: Path) -> bool:
    some, many = added(shim, 100_000, rounds=3), added(shim, 1_000_000, rounds=1)
    bounded = [is_bounded(shim, kind, size * times, times == 1) for kind, size in VAST.items() for times in [1, 10]]
    return all(bounded) and some <= MOST_SECONDS and many <= MOST_RATIO * some
