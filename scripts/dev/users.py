"""The tools that a user installs whyoom with, and uses it from."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from .packages import environment, from_conda

# What a manylinux_2_28 system has: the loader and the C library.
OLDEST_GLIBC = "sysroot_linux-64=2.28"


@cache
def packaging() -> Path:
    return environment("packaging", "3.12", "pip>=25", "auditwheel==6.8.2")


@cache
def notebook() -> Path:
    """It has no framework. Another environment's packages go on PYTHONPATH."""
    return environment("notebook", "3.12", "ipykernel==7.4.0", "jupyter-client==8.10.0")


@cache
def oldest_glibc() -> Path | None:
    """The folder of its libraries, where there is micromamba."""
    folder = from_conda(OLDEST_GLIBC)
    return folder and folder / "x86_64-conda-linux-gnu/sysroot/lib64"
