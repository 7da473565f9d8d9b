"""OOMs whose reports would be vast. Each prints how much RAM its reporting took at the peak."""

import resource
import sys
from pathlib import Path

import torch

MIB = 1 << 20


def fail(mib=1 << 20):
    try:
        torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        torch.empty(1, device="cuda")


def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def measured(work):
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = peak()
    work()
    print(peak() - before)


def deep(depth):
    kept = torch.empty(128, device="cuda")
    return deep(depth - 1) if depth else measured(fail), kept


def many_lines(count):
    kept = []
    for first in range(0, count, 1000):
        lines = "kept.append(torch.empty(128, device='cuda'))\n" * 1000
        exec(compile(lines, f"made{first}.py", "exec"), {"kept": kept, "torch": torch})
    measured(fail)


def many_sizes(count):
    kept = [torch.empty(128, device="cuda") for _ in range(20_000)]
    measured(lambda: [fail(2000 + size) for size in range(count)])
    torch.empty(9000 * MIB, dtype=torch.uint8, device="cuda"), kept


def with_little_room(mib):
    kept = [torch.empty(128, device="cuda") for _ in range(20_000)]
    size = int(Path("/proc/self/statm").read_text().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (size + mib * MIB, -1))
    fail()
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    measured(lambda: fail(5000))
    return kept


sys.setrecursionlimit(20_000)
globals()[sys.argv[1]](int(sys.argv[2]))
