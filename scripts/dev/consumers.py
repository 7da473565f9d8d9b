"""The real programs that read the exported formats."""

from __future__ import annotations

import shutil
from functools import cache
from pathlib import Path

from .packages import environment, from_conda

# The last release that comes with pprof built. Later ones compile it at its first use.
GO = "go-nocgo=1.24.13"
# GitHub's own parser.
GFM = ("3.12", "cmarkgfm==2025.10.22")


@cache
def go() -> Path | None:
    """For `go tool pprof`. The system's own where there is no micromamba."""
    if folder := from_conda(GO):
        return folder / "bin/go"
    installed = shutil.which("go")
    return Path(installed) if installed else None


@cache
def gfm() -> Path:
    return environment("gfm", *GFM)
