"""Measures the memory that the ledger takes for each live chunk, and whether it stays flat."""

from __future__ import annotations

from pathlib import Path

from .jobs import chunk_workload, measure

MOST_BYTES_FOR_A_CHUNK = 128
MOST_DRIFT = 256 << 10


def run(shim: Path) -> bool:
    with chunk_workload() as program:
        # It would be reported as a leak, and a report's memory is not the ledger's.
        filled = measure(shim, [program, "filling"], SIM_MIB="4096", WHYOOM_GROWTH="off")
        churned = measure(shim, [program, "churning"], SIM_MIB="4096")
    print(
        f"a live chunk: at most {filled['bytes']:.0f} B of peak resident memory, from 100,000 to {filled['chunks']:,}"
    )
    print(f"resident memory from a tenth of {2 * churned['chunks']:,} operations to all: {churned['drift']:+,} B")
    return filled["bytes"] <= MOST_BYTES_FOR_A_CHUNK and churned["drift"] <= MOST_DRIFT
