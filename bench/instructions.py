"""Counts the instructions of a tensor and of a training step with callgrind, since time is noisy."""

from __future__ import annotations

import re
import shutil
import tempfile
from pathlib import Path

from dev import cache

from .jobs import in_pytorch, measure

MOST_FOR_A_TENSOR = 1200
# They go by the clock, while valgrind slows the job: the watcher, and the readings of the timeline.
UNCOUNTED = ["*lookout::tick*", "*History::record*"]

# The simulated device reserves 8 TiB of addresses, which valgrind does not have. It uses the lowest first.
REQUESTS = """
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/callgrind.h>
long mmap(long start, long bytes, int rights, int flags, int file, long offset) {
    return syscall(SYS_mmap, start, bytes == 1L << 43 ? 1L << 33 : bytes, rights, flags, file, offset);
}
void start(void) { CALLGRIND_START_INSTRUMENTATION; }
void zero(void) { CALLGRIND_ZERO_STATS; }
void dump(void) { CALLGRIND_DUMP_STATS; }
void stop(void) { CALLGRIND_STOP_INSTRUMENTATION; }
"""


def profiles(shim: Path | None, **settings: str) -> tuple[dict[str, float], dict[str, str]]:
    """How often each work was repeated, and callgrind's file on it."""
    if not shutil.which("valgrind"):
        raise SystemExit("instructions cannot be counted, since valgrind is not installed")
    with tempfile.TemporaryDirectory() as folder:
        source, requests, counts = (Path(folder, name) for name in ["requests.c", "requests.so", "counts"])
        source.write_text(REQUESTS)
        cache.run("gcc", "-shared", "-fPIC", source, "-o", requests)
        files = [f"--callgrind-out-file={counts}", f"--log-file={folder}/log"]
        callgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no", "--compress-strings=no", *files]
        callgrind += [*(f"--toggle-collect={function}" for function in UNCOUNTED), "--collect-atstart=yes"]
        repeats = measure(shim, [*callgrind, *in_pytorch("counted", requests)], LD_PRELOAD=str(requests), **settings)
        return repeats, {name: Path(f"{counts}.{part}").read_text() for name, part in [("step", 1), ("allocation", 2)]}


def total(profile: str) -> int:
    return int(re.findall(r"^totals: (\d+)", profile, re.M)[0])


def count(shim: Path | None, **settings: str) -> dict[str, float]:
    repeats, files = profiles(shim, **settings)
    return {name: total(profile) / repeats[name] for name, profile in files.items()}


def run(shim: Path) -> bool:
    counts = {"bare": count(None), "whyoom": count(shim), "recorder": count(None, RECORDER="1")}
    added = {mode: figures["allocation"] - counts["bare"]["allocation"] for mode, figures in counts.items()}
    ratio = {mode: figures["step"] / counts["bare"]["step"] for mode, figures in counts.items()}
    print(f"{'instructions':12}{'allocation and free':>20}{'added':>10}{'CPU-bound step':>18}{'ratio':>8}")
    for mode, figures in counts.items():
        print(f"{mode:12}{figures['allocation']:20,.0f}{added[mode]:10,.0f}{figures['step']:18,.0f}{ratio[mode]:8.3f}")
    return added["whyoom"] <= MOST_FOR_A_TENSOR
