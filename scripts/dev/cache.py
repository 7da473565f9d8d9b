"""The folder for downloads and for what is built from them. It lasts from one checkout to the next."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whyoom-dev"
# The variable that lists what must not be installed.
NOT_NOW = "DEV_NOT_NOW"
# Variables for a job: compiling a framework anew would take most of each run.
BYTECODE = {"PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, check=True, cwd=cwd, stdout=2)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def cached(name: str, recipe: object, make: Callable[[Path], None]) -> Path:
    """The folder `name`, which `make` fills anew whenever the recipe has changed."""
    if name in os.environ.get(NOT_NOW, "").split():
        raise RuntimeError(f"only `scripts/test --all` installs {name}, so this test must be marked `wide`")
    folder = CACHE / name
    stamp = CACHE / f"{name}.made"
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    CACHE.mkdir(parents=True, exist_ok=True)
    with stamp.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if file.read() != digest or not folder.exists():
            print(f"setting up {folder}", file=sys.stderr, flush=True)
            file.truncate(0)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            file.write(digest)
    return folder


def build(profile: str = "release") -> Path:
    """Builds the library and the command, and returns their folder."""
    run("cargo", "build", "--quiet", "--locked", *(["--release"] if profile == "release" else []), cwd=ROOT)
    return TARGET / profile
