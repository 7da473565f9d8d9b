"""Measures what watching host RAM costs, beside the bare job, memray and heaptrack, in one run.

A percent is below the noise of a shared machine's clock, so the targets on Python are held against counts of
instructions. Each is the difference between a short run and a longer one, over all the process's threads.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cache import ROOT
from .packages import heaptrack, memray

MIB = 1 << 20
MOST_MEMORY, MOST_DISK = 32 * MIB, 16 * MIB


@dataclass
class Workload:
    title: str
    command: list[str]
    turns: int
    rounds: int
    most: float
    is_python: bool


def figures(command: list[str], variables: dict[str, str], folder: str) -> dict[str, Any]:
    environment = os.environ | {"PYTHONHASHSEED": "0"} | variables
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, check=True)
    found = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    counted = re.search(r"I\s+refs:\s+([\d,]+)", done.stderr)
    return dict(found, instructions=counted and int(counted[1].replace(",", "")))


def compare(shim: Path, work: Workload, folder: str) -> bool:
    watched, command = {"LD_PRELOAD": str(shim)}, [*work.command, str(work.turns)]
    rounds = [[figures(command, variables, folder) for variables in [{}, watched]] for _ in range(work.rounds)]
    if work.is_python and any(ours["is_wrapped"] != ("wrapped" in command) for _, ours in rounds):
        sys.exit("Python's allocator was not in the state that was to be measured")
    bare, ours = (min(run["seconds"] for run in runs) for runs in zip(*rounds))

    def beside(start: list[str] | None) -> str:
        return f"x{figures([*start, *command[work.is_python :]], {}, folder)['seconds'] / bare:.2f}" if start else "-"

    def instructions(variables: dict[str, str]) -> int:
        start = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null", *work.command]
        # The watcher goes by the clock, so under valgrind it may do a task far more often than it would.
        commands = [[*start, str(work.turns // part)] for part in [20, 5] for _ in range(2 if variables else 1)]
        with ThreadPoolExecutor(2) as threads:
            counts = list(threads.map(lambda command: figures(command, variables, folder)["instructions"], commands))
        return int(min(counts[len(counts) // 2 :]) - min(counts[: len(counts) // 2]))

    counted = instructions(watched) / instructions({}) if work.is_python and shutil.which("valgrind") else None
    by_memray = [str(memray()), "-m", "memray", "run", "--quiet", "--force", "--output", "memray.bin"]
    by_memray += ["--trace-python-allocators"] * ("wrapped" in command)
    by_heaptrack = [str(heaptrack()), "--output", "heaptrack", *command[: work.is_python]] if heaptrack() else None
    peers = f"{beside(by_memray if work.is_python else None):>9}{beside(by_heaptrack):>11}"
    print(f"{work.title:30}{f'x{ours / bare:.3f}':>8}{f'x{counted:.4f}' if counted else '-':>14}{peers}")
    return bool((counted or ours / bare) <= work.most)


def footprint(shim: Path, folder: str) -> bool:
    """Of a job that keeps 30,000 blocks, each under a stack of its own that is 100 frames deep."""
    program = Path(folder) / "heap"
    subprocess.run(["g++", "-g", "-w", ROOT / "tests/programs/host/heap.cpp", "-o", program, "-pthread"], check=True)
    sizes = []
    for variables in [{}, {"LD_PRELOAD": str(shim)}]:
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
        loop, python = f"{folder}/loop", [str(memray()), str(ROOT / "scripts/dev/host_workloads.py")]
        subprocess.run(["gcc", "-O2", ROOT / "scripts/dev/malloc_workload.c", "-o", loop], check=True)
        print(f"{'host RAM':30}{'time':>8}{'instructions':>14}{'memray':>9}{'heaptrack':>11}")
        workloads = [
            Workload("ordinary Python", [*python, "ordinary"], 1000, 5, 1.01, True),
            Workload("with its allocator wrapped", [*python, "wrapped"], 1000, 5, 1.04, True),
            Workload("nothing but malloc and free", [loop], 10_000_000, 25, 1.15, False),
        ]
        results = [compare(shim, work, folder) for work in workloads]
        return footprint(shim, folder) and all(results)
