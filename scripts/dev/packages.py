"""The real things that are tested against: interpreters, PyTorch's wheels, and NVIDIA's headers and libraries."""

from __future__ import annotations

import shutil
import sys
from functools import cache
from pathlib import Path

from .cache import cached, output, run

PYTHONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"]
UNKNOWN_PYTHON = "3.15"

# The oldest release that is supported and the newest, each with the Python that it runs on.
PYTORCHES = {"2.2": ("3.11", "torch==2.2.2", "numpy<2"), "2.16": ("3.12", "torch==2.16.0", "numpy")}

# The trainers run on the newest Python and the oldest release on the oldest, so that holders are found on both.
TRAINERS = ("3.14", "torch==2.16.0", "numpy", "transformers==5.27.1", "accelerate==1.16.0", "lightning==2.6.6")
OLDEST_PYTHON = ("3.9", *PYTORCHES["2.2"][1:])
SIMULATED = ("libcudart.so", "libcublas")

CUDAS = {
    11: ["nvidia-cuda-runtime-cu11==11.8.89", "nvidia-cuda-nvcc-cu11==11.8.89"],
    12: ["nvidia-cuda-runtime-cu12==12.9.79", "nvidia-cuda-nvcc-cu12==12.9.86"],
    13: ["nvidia-cuda-runtime==13.5.*", "nvidia-cuda-crt==13.5.*", "nvidia-nvml-dev==13.*", "nvidia-cublas==13.4.*"],
}
# The first release of 13, so that its programs run on any driver for 13.
NVCC = [f"nvidia-{name}==13.0.*" for name in ["cuda-nvcc", "cuda-runtime", "cuda-crt", "nvvm", "cuda-cccl"]]
TOOLS = ["mypy==2.5.0", "pytest==9.*", "pytest-xdist==3.*", "ruff==0.17.8"]


@cache
def uv() -> Path:
    def make(folder: Path) -> None:
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "uv")

    return Path(shutil.which("uv") or cached("uv", "uv", make) / "bin/uv")


@cache
def python(version: str) -> Path:
    """From conda-forge where micromamba is installed, and otherwise through uv."""

    def make(folder: Path) -> None:
        if shutil.which("micromamba"):
            spec = f"python={version.rstrip('t')}.*=*_cp{version.replace('.', '')}"
            spec = spec if version.endswith("t") or int(version[2:]) >= 13 else f"python={version}"
            run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge", spec)
        else:
            run(uv(), "venv", "--quiet", "--managed-python", "--python", version, folder)

    return cached(f"python-{version}", version, make) / "bin/python"


def environment(name: str, version: str, *requirements: str, without: tuple[str, ...] = ()) -> Path:
    """A virtual environment's Python. Libraries whose names begin as in `without` are taken out of NVIDIA's wheels."""

    def make(folder: Path) -> None:
        run(uv(), "venv", "--quiet", "--python", python(version), folder)
        run(uv(), "pip", "install", "--quiet", "--python", folder, *requirements)
        for library in folder.glob("lib/*/site-packages/nvidia/*/lib/*"):
            if library.name.startswith(without):
                library.unlink()

    return cached(name, (version, requirements, without), make) / "bin/python"


@cache
def pytorch(release: str = "2.16", *, simulated: bool = True) -> Path:
    """PyTorch's RPATH beats LD_LIBRARY_PATH, so for the simulated device the libraries that it replaces must go."""
    if simulated:
        return environment(f"pytorch-{release}", *PYTORCHES[release], without=SIMULATED)
    return environment(f"pytorch-{release}-gpu", *PYTORCHES[release])


@cache
def trainers() -> Path:
    return environment("trainers", *TRAINERS, without=SIMULATED)


@cache
def pytorch_on_oldest_python() -> Path:
    return environment("pytorch-2.2-on-3.9", *OLDEST_PYTHON, without=SIMULATED)


@cache
def tools() -> Path:
    return environment("tools", "3.12", *TOOLS).parent


def toolkit(name: str, wheels: list[str]) -> Path:
    """A folder with bin, include and lib, whichever way the wheels are laid out."""

    def make(folder: Path) -> None:
        unpacked = folder / "wheels"
        run(uv(), "pip", "install", "--quiet", "--no-deps", "--python", python("3.12"), "--target", unpacked, *wheels)
        for part in unpacked.glob("nvidia/*/"):
            if part.is_dir():
                run("cp", "--archive", "--link", "--force", f"{part}/.", folder)
        shutil.rmtree(unpacked)

    return cached(name, wheels, make)


@cache
def cuda(major: int) -> Path:
    return toolkit(f"cuda-{major}", CUDAS[major])


@cache
def nvcc() -> Path:
    return toolkit("nvcc", NVCC)


def runtime_name(major: int) -> str:
    return "libcudart.so.11.0" if major == 11 else f"libcudart.so.{major}"


def exports(library: Path) -> set[str]:
    """The functions that a shared library defines."""
    rows = (line.split() for line in output("nm", "--dynamic", "--defined-only", library).splitlines())
    return {name.split("@")[0] for _, kind, name in rows if kind in "TW"}
