"""Measures what watching costs on the simulated device, beside the bare job and its peers, in one run.

Names as arguments pick some of the groups. It fails if a target is missed, or if a group cannot run.
"""

from __future__ import annotations

import sys

from dev.cache import build

from . import device, host, instructions, memory, pools, pytorch, ranks, report, stacks, start, threads, trainer

GROUPS = {
    "pytorch": pytorch.run,
    "trainer": trainer.run,
    "instructions": instructions.run,
    "pools": pools.run,
    "stacks": stacks.run,
    "threads": threads.run,
    "start": start.run,
    "memory": memory.run,
    "report": report.run,
    "ranks": ranks.run,
    "host": host.run,
    "device": device.run,
}


def main() -> int:
    names = sys.argv[1:] or list(GROUPS)
    if not set(names) <= set(GROUPS):
        sys.exit(f"usage: scripts/bench [{'] ['.join(GROUPS)}]")
    shim = build() / "libwhyoom.so"
    missed = [name for name in names if not GROUPS[name](shim)]
    if missed:
        print(f"a target is missed in: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
