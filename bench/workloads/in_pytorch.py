"""What scripts/bench measures in PyTorch. The first argument names a function, whose figures are printed as JSON."""

import contextlib
import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from turns import serve

DEPTH, ALLOCATIONS = 20, 2000
COUNTED_REPEATS, THREADS = 5, 8


def allocate(like: torch.Tensor, depth: int) -> None:
    if depth > 0:
        allocate(like, depth - 1)
    else:
        for _ in range(ALLOCATIONS):
            like.new_empty(128)


def step_and_allocations() -> tuple[Callable[[], None], Callable[[], None]]:
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimiser, batch = torch.optim.AdamW(model.parameters()), torch.zeros(2, 32, 64, device="cuda")

    def step() -> None:
        model(batch).mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step, lambda: allocate(batch, DEPTH)


def running() -> dict[str, float]:
    step, allocations = step_and_allocations()
    return {"chunks": serve({"step": step, "allocation": allocations}, {"step": 1, "allocation": ALLOCATIONS})}


def counted(library: str) -> dict[str, float]:
    """Has callgrind write a count for each kind of work, and prints how often that was done."""
    callgrind, works = ctypes.CDLL(library), step_and_allocations()
    # The first pass makes the stacks known, so it must run the very same lines.
    for is_counted in [False, True]:
        if is_counted:
            callgrind.start()
        for work in works:
            callgrind.zero()
            for _ in range(COUNTED_REPEATS):
                work()
            if is_counted:
                callgrind.dump()
    callgrind.stop()
    chunks = COUNTED_REPEATS * ALLOCATIONS
    return {"step": COUNTED_REPEATS, "allocation": chunks, "chunks": chunks}


def threads() -> dict[str, float]:
    like, tasks = torch.zeros(1, device="cuda"), 4 * THREADS

    def cpu_time(count: int) -> float:
        began = time.process_time()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(allocate, tasks * [like], tasks * [DEPTH]))
        return (time.process_time() - began) / (tasks * ALLOCATIONS)

    return {"one": cpu_time(1), "eight": cpu_time(THREADS), "chunks": 2 * tasks * ALLOCATIONS}


def failing(chunks: str) -> dict[str, float]:
    kept = [torch.empty(128 * (1 + index % 4), device="cuda") for index in range(int(chunks))]
    wall, cpu = time.perf_counter(), time.process_time()
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        kept.append(torch.empty(1 << 40, device="cuda"))
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "chunks": len(kept)}


def peak_ram() -> int:
    """Since 5 was last written to `clear_refs`."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def vast(kind: str, size: str) -> dict[str, float]:
    """OOMs under a recursion of this depth, with this many stacks, or of this many sizes."""
    count, kept = int(size), []

    def fail(sizes: int) -> dict[str, float]:
        Path("/proc/self/clear_refs").write_text("5")
        wall, peak = time.perf_counter(), peak_ram()
        for index in range(sizes):
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                kept.append(torch.empty((1 << 38) + 512 * index, device="cuda"))
        ram = peak_ram() - peak
        files = Path(os.environ["WHYOOM_DIR"]).glob("*") if "WHYOOM_DIR" in os.environ else []
        disk = sum(path.stat().st_size for path in files)
        return {"wall": time.perf_counter() - wall, "ram": ram, "disk": disk, "chunks": len(kept)}

    def descend(depth: int) -> dict[str, float]:
        kept.append(torch.empty(128, device="cuda"))
        return descend(depth - 1) if depth else fail(1)

    if kind == "depth":
        sys.setrecursionlimit(count + 100)
        return descend(count)
    for first in range(0, count if kind == "stacks" else 2000, 1000):
        lines = "kept.append(torch.empty(128, device='cuda'))\n" * 1000
        exec(compile(lines, f"made{first}.py", "exec"), {"kept": kept, "torch": torch})
    return fail(count if kind == "sizes" else 1)


if __name__ == "__main__":
    if "RECORDER" in os.environ:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
