"""Measures what a chunk costs in TensorFlow, JAX and CuPy."""

from __future__ import annotations

from pathlib import Path

from dev.packages import cupy, jax, tensorflow

from .jobs import WORKLOADS, in_turns

POOLS = {"tensorflow": tensorflow, "jax": jax, "cupy": cupy}
MOST_SECONDS_FOR_A_CHUNK = 1e-6


def added(shim: Path, name: str) -> float:
    command: list[str | Path] = [POOLS[name](), WORKLOADS / "in_pools.py", name]
    summaries = in_turns(command, {"bare": (None, {}), "watched": (shim, {})}, ["chunk"])
    pairs = {how: (times["bare"]["chunk"], times["watched"]["chunk"]) for how, times in summaries.items()}
    texts = [
        f"{how} {bare * 1e9:.0f} ns bare, {(ours - bare) * 1e9:.0f} ns added" for how, (bare, ours) in pairs.items()
    ]
    print(f"a chunk in {name}: {'; '.join(texts)}")
    return pairs["least"][1] - pairs["least"][0]


def run(shim: Path) -> bool:
    return max(added(shim, name) for name in POOLS) < MOST_SECONDS_FOR_A_CHUNK
