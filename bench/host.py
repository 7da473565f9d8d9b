"""Measures what watching host RAM costs, beside the bare job, memray and heaptrack, in one run.

A shared machine's speed changes by far more than a percent from one second to the next. So the processes take turns
of a few milliseconds on one core, and each turn is held against the bare job's.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from dev.cache import ROOT
from dev.packages import heaptrack, memray

from .jobs import on_one_core

PROCESSES, TURNS, PEERS_TURNS = 10, 200, 30
# A younger process is read more often.
SECONDS_TO_SETTLE = 10
MIB = 1 << 20
MOST_MEMORY, MOST_DISK = 32 * MIB, 16 * MIB

# With any second thread, glibc's malloc takes locks.
IDLE_THREAD = """
#include <pthread.h>
#include <unistd.h>
static void *idle(void *nothing) { return pause(), nothing; }
__attribute__((constructor)) static void start(void) { pthread_create(&(pthread_t){0}, 0, idle, 0); }
"""


@dataclass
class Workload:
    title: str
    command: list[str]
    most: float
    is_python: bool

    def under(self, preload: str | Path) -> list[str]:
        return ["env", f"LD_PRELOAD={preload}", *self.command]


@contextlib.contextmanager
def serving(command: list[str], folder: str) -> Iterator[Callable[[], dict[str, Any]]]:
    command = on_one_core(["env", "PYTHONHASHSEED=0", *command])
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1) as job:

        def turn() -> dict[str, Any]:
            assert job.stdin and job.stdout
            job.stdin.write("\n")
            return dict(json.loads(next(line for line in job.stdout if line.startswith("{"))))

        yield turn
        job.communicate()


def ratios(commands: list[list[str]], turns: int, folder: str) -> list[float]:
    """Of each later command's time to the first's."""
    rounds = []
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(serving(command, folder)) for command in commands]
        for _ in range(turns):
            rounds.append({job: job()["seconds"] for job in random.sample(jobs, len(jobs))})
    return [median(times[job] / times[jobs[0]] for times in rounds) for job in jobs[1:]]


def watchers_share(shim: Path, work: Workload, folder: str) -> float:
    """Of one core. The median of the turns leaves it out."""
    marks = []
    with serving(work.under(shim), folder) as turn:
        for _ in range(2):
            end = time.monotonic() + SECONDS_TO_SETTLE
            while time.monotonic() < end:
                figures = turn()
            marks.append(figures["other_threads"])
    if work.is_python and figures["is_wrapped"] != ("wrapped" in work.command):
        sys.exit("Python's allocator was not in the state that was to be measured")
    return float(marks[1] - marks[0]) / SECONDS_TO_SETTLE


def compare(shim: Path, idle_thread: str, work: Workload, folder: str) -> bool:
    modes = [work.command, work.under(shim), work.under(idle_thread)]
    ours, thread = map(median, zip(*(ratios(modes, TURNS, folder) for _ in range(PROCESSES))))
    watcher = watchers_share(shim, work, folder)

    def beside(start: list[str] | None) -> str:
        modes = [work.command, [*(start or []), *work.command[work.is_python :]]]
        return f"x{ratios(modes, PEERS_TURNS, folder)[0]:.2f}" if start else "-"

    by_memray = [str(memray()), "-m", "memray", "run", "--quiet", "--force", "--output", "memray.bin"]
    by_memray += ["--trace-python-allocators"] * ("wrapped" in work.command)
    if not heaptrack():
        raise SystemExit("there is nothing to compare with, since neither heaptrack nor micromamba is installed")
    by_heaptrack = [str(heaptrack()), "--output", "heaptrack", *work.command[: work.is_python]]
    peers = f"{beside(by_memray if work.is_python else None):>9}{beside(by_heaptrack):>11}"
    print(f"{work.title:30}{f'x{ours + watcher:.3f}':>8}{watcher:13.2%}{f'x{thread:.3f}':>16}{peers}")
    return bool(ours + watcher <= work.most)


def footprint(shim: Path, folder: str) -> bool:
    """Of a job that keeps 30,000 blocks, each under a stack of its own that is 100 frames deep."""
    program = Path(folder) / "heap"
    subprocess.run(["g++", "-g", "-w", ROOT / "tests/programs/host/heap.cpp", "-o", program, "-pthread"], check=True)
    sizes = []
    for variables in [{}, {"LD_PRELOAD": str(shim), "WHYOOM_DIR": "whyoom-reports"}]:
        command: list[str | Path] = [program, "many_stacks"]
        with subprocess.Popen(command, env=os.environ | variables, cwd=folder, stdout=subprocess.PIPE) as job:
            assert job.stdout and job.stdout.readline()
            sizes.append(int(Path(f"/proc/{job.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024)
            job.kill()
    memory, disk = sizes[1] - sizes[0], sum(path.stat().st_size for path in Path(folder).glob("whyoom-reports/*"))
    print(f"with a stack for every block: {memory / MIB:.1f} MiB more at the peak, and {disk / 1024:.0f} KiB on disk")
    return memory <= MOST_MEMORY and 0 < disk <= MOST_DISK


def run(shim: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        loop, idle_thread = f"{folder}/loop", f"{folder}/thread.so"
        python = [str(memray()), str(ROOT / "bench/workloads/in_host.py")]
        subprocess.run(["gcc", "-O2", ROOT / "bench/workloads/malloc.c", "-o", loop], check=True)
        library = ["gcc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", idle_thread]
        subprocess.run(library, input=IDLE_THREAD, text=True, check=True)
        print(f"{'host RAM':30}{'whyoom':>8}{'its watcher':>13}{'an idle thread':>16}{'memray':>9}{'heaptrack':>11}")
        workloads = [
            Workload("ordinary Python", [*python, "ordinary"], 1.02, True),
            Workload("with its allocator wrapped", [*python, "wrapped"], 1.04, True),
            Workload("nothing but malloc and free", [loop], 1.15, False),
        ]
        results = [compare(shim, idle_thread, work, folder) for work in workloads]
        return footprint(shim, folder) and all(results)
