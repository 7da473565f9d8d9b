"""The simulated device of crates/device, in a folder for LD_LIBRARY_PATH."""

from __future__ import annotations

import hashlib
import os
from functools import cache
from pathlib import Path

from .cache import build, cached, output, run
from .packages import CUDAS, EMPTY_LIBRARY, exports, runtime_name


def make_static_runtime(archive: Path, folder: Path, major: int) -> None:
    """As in NVIDIA's, only the runtime's functions are global, and the others have numbers for names."""
    shared, unit, notes = folder / runtime_name(major), folder / f"runtime{major}.o", folder / "notes"
    names = sorted(exports(shared))
    run("ld", "--relocatable", "--gc-sections", *(f"--undefined={name}" for name in names), archive, "-o", unit)
    run("objcopy", "--output-target=binary", "--only-section=.sim_release", shared, notes)
    run("objcopy", "--strip-debug", "--remove-section=.llvm*", f"--update-section=.sim_release={notes}", unit)
    inner = sorted(set(output("nm", "--defined-only", "--just-symbols", unit).split()) - set(names))
    notes.write_text("".join(f"{name} libcudart_static_{number}\n" for number, name in enumerate(inner)))
    run("objcopy", f"--redefine-syms={notes}", unit)
    run("objcopy", "--wildcard", "--localize-symbol=libcudart_static_*", unit)
    run("ar", "rcs", folder / f"libcudart_static{major}.a", unit)
    unit.unlink()
    notes.unlink()


@cache
def device() -> Path:
    release = build()

    def make(folder: Path) -> None:
        run(release / "whyoom", "device", folder)
        for major in CUDAS:
            make_static_runtime(release / "libwhyoom_device.a", folder, major)
        # In a folder of its own, where it cannot take the place of the real one that PyTorch brings.
        (folder / "extras").mkdir()
        run("gcc", "-shared", "-x", "c", os.devnull, "-o", folder / "extras" / EMPTY_LIBRARY)

    files = [release / "libwhyoom_device.so", Path(__file__)]
    return cached("device", [hashlib.sha256(file.read_bytes()).hexdigest() for file in files], make)


def stand_ins() -> list[Path]:
    """To be preloaded where PyTorch is as pip installs it, so that they come before NVIDIA's libraries."""
    names = ["libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libcudnn.so.9", "libnccl.so.2"]
    return [device() / name for name in names]
