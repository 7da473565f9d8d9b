"""Builds the simulated device from tests/device.

Each stand-in exports every name that NVIDIA's library has. The names that its sources leave out become stubs, which
fail with "not supported" unless they are known to do nothing but give the device work.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from .cache import ROOT, cached, output, run
from .packages import CUDAS, CUDNNS, EMPTY_LIBRARIES, cuda, exports, runtime_name

SOURCES = ROOT / "tests/device"

DRIVER_WORK = re.compile(r"cu(Launch(Cooperative)?Kernel|MemcpyPeer|FuncSet|StreamQuery)")
RUNTIME_WORK = re.compile(
    r"__cudaLaunchKernel|cuda(Launch(Cooperative)?Kernel|Memset|Memcpy(2D|Peer)|FuncSet|StreamWaitEvent|StreamQuery"
    r"|GetFuncBySymbol|GraphLaunch|Graph(Exec)?Destroy|GraphGetNodes|DeviceSetGraphMemAttribute)"
)
TRACE = """
#include <stdio.h>
#include <stdlib.h>
int sim_accept(void);
static int refuse(const char *name, int status) {
    if (getenv("SIM_TRACE")) fprintf(stderr, "not simulated: %s\\n", name);
    return status;
}
"""


def driver_entries() -> list[tuple[str, int, bool, str]]:
    """What cuGetProcAddress offers: name, first version, whether for the per-thread stream, and the export."""
    found: dict[tuple[str, str], set[int]] = defaultdict(set)
    header = (cuda(13) / "include/cudaTypedefs.h").read_text()
    for name, version, stream in re.findall(r"\*PFN_(cu\w+?)_v(\d+)(_pt[sd][sz])?\)", header):
        found[name, stream].add(int(version))
    entries = []
    for (name, stream), versions in found.items():
        for version in versions:
            # The nth signature of a name is exported with the suffix _vn.
            nth = max(1, sum(earlier <= version for earlier in found.get((name, ""), versions)))
            entries.append((name, version, bool(stream), name + (f"_v{nth}" if nth > 1 else "") + stream))
    return sorted(entries, key=lambda entry: entry[1:])


def compile_all(folder: Path, name: str, sources: Iterable[Path], major: int) -> list[Path]:
    def compile_one(source: Path) -> Path:
        result = folder / f"{name}-{source.stem}.o"
        warnings = ["-Wall", "-Werror", "-Wno-deprecated-declarations", "-Wno-dangling-else"]
        run(
            "g++",
            "-std=c++17",
            "-O1",
            "-fPIC",
            *warnings,
            "-isystem",
            cuda(major) / "include",
            "-c",
            source,
            "-o",
            result,
        )
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_one, sources))


def with_stubs(objects: list[Path], names: set[str], body: Callable[[str], str], extra: str = "") -> list[Path]:
    defined = set(output("nm", "--defined-only", "--just-symbols", *objects).split())
    lines = [
        f"int {name}(void);" if name in defined else f"int {name}(void) {{ return {body(name)}; }}" for name in names
    ]
    source = objects[0].with_suffix(".stubs.c")
    source.write_text(TRACE + "\n".join(sorted(lines)) + "\n" + extra)
    run("gcc", "-fPIC", "-c", source, "-o", source.with_suffix(".o"))
    return [*objects, source.with_suffix(".o")]


def link(library: Path, *inputs: Path | str, versioned: bool = False) -> None:
    script = library.parent / "objects/versions"
    script.write_text(f"{library.name if versioned else ''} {{ global: cu*; __cu*; nvml*; sim[A-Z]*; local: *; }};")
    options = f"-Wl,-Bsymbolic,--exclude-libs,ALL,-soname,{library.name},--version-script,{script}"
    run("g++", "-shared", options, *inputs, "-o", library)


def driver_stub(name: str) -> str:
    return "sim_accept()" if DRIVER_WORK.match(name) else f'refuse("{name}", 801)'


def runtime_stub(name: str) -> str:
    if RUNTIME_WORK.match(name):
        return "sim_accept()"
    return "0" if name.startswith("__") else f'refuse("{name}", 801)'


def make(folder: Path) -> None:
    objects = folder / "objects"
    objects.mkdir(parents=True)

    entries = driver_entries()
    rows = "".join(f'{{"{name}", {since}, {int(stream)}, {export}}},\n' for name, since, stream, export in entries)
    table = f"const struct {{ char *name; int since; _Bool stream; void *function; }} sim_entries[] = {{{rows} {{0}}}};"
    driver = compile_all(objects, "driver", SOURCES.glob("driver/*.cpp"), 13)
    names = {entry[3] for entry in entries}
    link(folder / "libcuda.so.1", *with_stubs(driver, names, driver_stub, table))

    names = set(re.findall(r"DECLDIR (nvml\w+)\(", (cuda(13) / "include/nvml.h").read_text()))
    nvml = with_stubs(compile_all(objects, "nvml", [SOURCES / "nvml.cpp"], 13), names, lambda n: f'refuse("{n}", 3)')
    link(folder / "libnvidia-ml.so.1", *nvml, folder / "libcuda.so.1")

    for major in CUDAS:
        runtime = compile_all(objects, f"runtime{major}", SOURCES.glob("runtime/*.cpp"), major)
        runtime = with_stubs(runtime, exports(cuda(major) / "lib" / runtime_name(major)), runtime_stub)
        link(folder / runtime_name(major), *runtime, versioned=True)
        run("ar", "rcs", folder / f"libcudart_static{major}.a", *runtime)

    for library in ["libcublas", "libcublasLt"]:
        names = {name for name in exports(cuda(13) / f"lib/{library}.so.13") if name.startswith("cublas")}
        blas = with_stubs(compile_all(objects, library, [SOURCES / "cublas.cpp"], 13), names, lambda _: "0")
        for major in [12, 13]:
            link(folder / f"{library}.so.{major}", *blas, folder / "libcudart_static13.a", versioned=True)

    # In a folder of their own, where they cannot take the place of the real ones that PyTorch brings.
    extras = folder / "extras"
    extras.mkdir()
    for major, name in CUDNNS.items():
        options = [f"-DMAJOR={major}", "-isystem", str(cuda(13) / "include")]
        run("g++", "-shared", "-fPIC", *options, SOURCES / "cudnn.cpp", "-o", extras / name)
    for name in EMPTY_LIBRARIES:
        run("gcc", "-shared", "-x", "c", os.devnull, "-o", extras / name)


@cache
def device() -> Path:
    """The folder to put on LD_LIBRARY_PATH."""
    files = sorted(path for path in [*SOURCES.rglob("*"), Path(__file__)] if path.is_file())
    return cached("device", ([path.read_bytes() for path in files], CUDAS, CUDNNS, EMPTY_LIBRARIES), make)
