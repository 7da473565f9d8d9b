"""Runs the benchmarks' workloads, bare or watched, and checks that the shim saw them."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .cache import BYTECODE, ROOT, run
from .device import device
from .packages import pytorch, runtime_name

WORKLOADS = ROOT / "scripts/dev"


def measure(shim: Path | None, command: Sequence[str | Path], **settings: str) -> dict[str, float]:
    """The figures that the workload prints. One of them, `chunks`, is how many it has made at least."""
    with tempfile.TemporaryDirectory() as folder:
        environment = dict(os.environ | BYTECODE, LD_LIBRARY_PATH=str(device()), TF_CPP_MIN_LOG_LEVEL="3", **settings)
        if shim:
            environment |= dict(
                LD_PRELOAD=f"{shim} {settings.get('LD_PRELOAD', '')}", WHYOOM_DIR=folder, WHYOOM_STDERR="off"
            )
            environment.setdefault("WHYOOM_AT_EXIT", "1")
        figures = dict(json.loads(subprocess.check_output(command, env=environment)))
        if shim:
            latest = json.loads(max(Path(folder).glob("*.json")).read_text())
            if sum(pool["num_allocs"] for pool in latest["devices"][0]["pools"]) < figures["chunks"]:
                sys.exit("the shim did not see every allocation, so its time means nothing")
    return figures


def least(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: min(figures[name] for figures in rounds) for name in rounds[0]}


def in_pytorch(*arguments: str | Path) -> list[str | Path]:
    return [pytorch(), WORKLOADS / "workloads.py", *arguments]


@contextlib.contextmanager
def chunk_workload() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        program, profiler, source = (
            Path(folder, "workload"),
            Path(folder, "profiler.so"),
            WORKLOADS / "chunk_workload.c",
        )
        run("gcc", "-O2", "-shared", "-fPIC", "-DPROFILER", source, "-o", profiler)
        run("gcc", "-O2", "-pthread", source, profiler, device() / runtime_name(13), "-o", program)
        yield program
