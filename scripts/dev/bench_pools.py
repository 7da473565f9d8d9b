"""Measures what a chunk costs in TensorFlow, JAX and CuPy."""

from __future__ import annotations

from pathlib import Path

from .bench_jobs import WORKLOADS, measure
from .packages import cupy, jax, tensorflow

ROUNDS = 5
POOLS = {"tensorflow": tensorflow, "jax": jax, "cupy": cupy}
MOST_SECONDS_FOR_A_CHUNK = 1e-6


def added(shim: Path, name: str) -> float:
    command: list[str | Path] = [POOLS[name](), WORKLOADS / "pool_workloads.py", name]
    rounds = [[measure(preload, command)["chunk"] for preload in [None, shim]] for _ in range(ROUNDS)]
    bare, watched = (min(times) for times in zip(*rounds))
    print(f"a chunk in {name}: {bare * 1e9:.0f} ns bare, {(watched - bare) * 1e9:.0f} ns added (x{watched / bare:.2f})")
    return float(watched - bare)


def run(shim: Path) -> bool:
    return max(added(shim, name) for name in POOLS) < MOST_SECONDS_FOR_A_CHUNK
