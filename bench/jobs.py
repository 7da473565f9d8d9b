"""Runs the benchmarks' workloads, bare or watched, and checks that the shim saw them."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Optional

from dev.cache import BYTECODE, ROOT, run
from dev.device import device
from dev.packages import pytorch, runtime_name

WORKLOADS = ROOT / "bench/workloads"
Mode = tuple[Optional[Path], dict[str, str]]
Times = dict[str, dict[str, float]]
PROCESSES, TURNS = 4, 100


def environment(shim: Path | None, folder: str, settings: dict[str, str]) -> dict[str, str]:
    bare = dict(os.environ | BYTECODE, LD_LIBRARY_PATH=str(device()), TF_CPP_MIN_LOG_LEVEL="3", **settings)
    ours = {"LD_PRELOAD": f"{shim} {settings.get('LD_PRELOAD', '')}", "WHYOOM_DIR": folder, "WHYOOM_STDERR": "off"}
    return {"WHYOOM_AT_EXIT": "1"} | bare | ours if shim else bare


def check_all_were_seen(folder: str, chunks: float) -> None:
    latest = json.loads(max(Path(folder).glob("*.json")).read_text())
    if sum(pool["num_allocs"] for pool in latest["devices"][0]["pools"]) < chunks:
        sys.exit("the shim did not see every allocation, so its time means nothing")


def measure(shim: Path | None, command: Sequence[str | Path], **settings: str) -> dict[str, float]:
    """The figures that the workload prints. One of them, `chunks`, is how many it has made at least."""
    with tempfile.TemporaryDirectory() as folder:
        figures = dict(json.loads(subprocess.check_output(command, env=environment(shim, folder, settings))))
        if shim:
            check_all_were_seen(folder, figures["chunks"])
    return figures


def on_one_core(command: Sequence[str | Path]) -> list[str]:
    """A thread that is woken on another core takes a time that varies more than what is measured."""
    return ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *map(str, command)]


@contextlib.contextmanager
def serving(command: Sequence[str | Path], mode: Mode) -> Iterator[Callable[[str], float]]:
    (shim, settings), pipe = mode, subprocess.PIPE
    command = on_one_core(command)
    with tempfile.TemporaryDirectory() as folder:
        with subprocess.Popen(command, env=environment(shim, folder, settings), stdin=pipe, stdout=pipe) as job:

            def ask(name: str) -> float:
                assert job.stdin and job.stdout
                job.stdin.write(f"{name}\n".encode())
                job.stdin.flush()
                return float(job.stdout.readline())

            yield ask
            chunks = json.loads(job.communicate()[0])["chunks"]
        if shim and "WHYOOM_FAULT" not in settings:
            check_all_were_seen(folder, chunks)


def in_turns(command: Sequence[str | Path], modes: dict[str, Mode], works: list[str]) -> dict[str, Times]:
    """The `least` and the `median` seconds of each work in each mode.

    A shared machine's speed changes from one second to the next. So a process for each mode stays alive, and they take
    short turns.
    """
    turns: dict[str, list[list[float]]] = {work: [] for work in works}
    for _ in range(PROCESSES):
        with contextlib.ExitStack() as stack:
            jobs = [stack.enter_context(serving(command, mode)) for mode in modes.values()]
            for work in works:
                turns[work] += [[ask(work) for ask in jobs] for _ in range(TURNS)]

    def summary(pick: Callable[[list[float]], float]) -> Times:
        return {
            mode: {work: pick([turn[index] for turn in turns[work]]) for work in works}
            for index, mode in enumerate(modes)
        }

    return {"least": summary(min), "median": summary(median)}


def least(rounds: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: min(figures[name] for figures in rounds) for name in rounds[0]}


def in_pytorch(*arguments: str | Path) -> list[str | Path]:
    return [pytorch(), WORKLOADS / "in_pytorch.py", *arguments]


@contextlib.contextmanager
def chunk_workload() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        program, profiler, source = (
            Path(folder, "workload"),
            Path(folder, "profiler.so"),
            WORKLOADS / "chunks.c",
        )
        run("gcc", "-O2", "-shared", "-fPIC", "-DPROFILER", source, "-o", profiler)
        run("gcc", "-O2", "-pthread", source, profiler, device() / runtime_name(13), "-o", program)
        yield program
