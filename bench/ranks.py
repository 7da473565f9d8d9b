"""Measures how long `whyoom report` takes on a folder of many ranks, beside parsing the same files in Python."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from dev.device import device

from .jobs import in_pytorch

RANKS, CHUNKS, MOST_SECONDS = 1024, 5000, 10


def run(shim: Path) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        variables = {"LD_PRELOAD": str(shim), "LD_LIBRARY_PATH": str(device()), "WHYOOM_DIR": name}
        subprocess.run(in_pytorch("failing", str(CHUNKS)), env=os.environ | variables, capture_output=True, check=True)
        report = json.loads(next(folder.glob("*-oom.json")).read_text())
        (folder / "ranks").mkdir()
        for rank in range(RANKS):
            report["process"] |= {"rank": rank, "host": f"node{rank // 8}", "pid": 100 + rank % 8}
            report["devices"][0]["uuid"] = f"GPU-{rank}"
            (folder / f"ranks/{rank}.json").write_text(json.dumps(report, separators=(",", ":")))
        began = time.perf_counter()
        printed = subprocess.check_output([shim.with_name("whyoom"), "report", folder / "ranks"], text=True)
        merged = time.perf_counter()
        size = sum(path.stat().st_size for path in folder.glob("ranks/*") if json.loads(path.read_bytes()))
        seconds, in_python = merged - began, time.perf_counter() - merged
    print(
        f"{RANKS:,} reports of {CHUNKS:,} live chunks, {size >> 20} MiB in all: merged in {seconds:.1f} s, "
        f"x{seconds / in_python:.2f} of what Python takes to parse them"
    )
    return f"ranks 0-{RANKS - 1}:" in printed and seconds <= MOST_SECONDS
