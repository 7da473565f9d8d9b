"""Measures what 40 native frames cost the shim and libgcc, in one run.

Each figure is the difference between a short stack and one with 40 more frames. The shim's is taken around a watched
allocation, so it includes collecting the frames and finding the stack among the known ones.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.cache import ROOT
from dev.device import device
from dev.packages import runtime_name

FRAMES, MOST_NANOSECONDS = 40, 1000
ROUNDS = 5


def measure(shim: Path, program: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"LD_PRELOAD": str(shim), "WHYOOM_DIR": folder, "WHYOOM_STDERR": "off", "WHYOOM_AT_EXIT": "1"}
        environment = dict(os.environ, LD_LIBRARY_PATH=str(device()), WHYOOM_GROWTH="off", **settings)
        times = subprocess.check_output([program], env=environment)
        [report] = Path(folder).glob("*-exit.json")
        depths = [len(stack["native"]) for stack in json.loads(report.read_text())["stacks"]]
    if max(depths) - min(depths) != FRAMES:
        sys.exit("the shim did not see every frame, so its time means nothing")
    return [float(time) for time in times.split()]


def run(shim: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder) / "workload", ROOT / "bench/workloads/stacks.c"
        subprocess.run(["gcc", "-O2", source, device() / runtime_name(13), "-o", program], check=True)
        rounds = [measure(shim, program) for _ in range(ROUNDS)]
    short, long, short_in_libgcc, long_in_libgcc = (min(times) for times in zip(*rounds))
    print(f"{FRAMES} native frames: {long - short:.0f} ns, and {long_in_libgcc - short_in_libgcc:.0f} ns in libgcc")
    return bool(long - short <= MOST_NANOSECONDS)
