"""What `whyoom doctor` runs in the job's Python. It imports no framework, since that might take the GPU."""

from __future__ import annotations

import ctypes
import json
import platform
import re
import sys
import sysconfig
from importlib import metadata

DISTRIBUTIONS = {
    "PyTorch": r"torch",
    "TensorFlow": r"tensorflow(-cpu|-gpu)?|tf-nightly",
    "JAX": r"jax",
    "CuPy": r"cupy(-cuda\w+)?",
    "Numba": r"numba",
}


def lacks(framework: str, name: str, installed: dict[str, metadata.Distribution]) -> str | None:
    version = installed[name].version
    if name.endswith("-cpu") or "+cpu" in version or "+rocm" in version:
        return "CUDA in its build"
    # Builds from elsewhere than PyPI may have CUDA inside jaxlib.
    is_from_pypi = (installed[name].read_text("INSTALLER") or "").strip() in ("pip", "uv")
    has_plugin = any(re.match(r"jax-cuda\d+-", other) or "cuda" in it.version for other, it in installed.items())
    return "its CUDA plugin" if framework == "JAX" and is_from_pypi and not has_plugin else None


def frameworks() -> list[dict[str, str | None]]:
    found = reversed(list(metadata.distributions()))
    installed = {name.lower().replace("_", "-"): it for it in found if (name := it.metadata["Name"]) and it.version}
    return [
        {"name": framework, "version": installed[name].version, "lacks": lacks(framework, name, installed)}
        for framework, pattern in DISTRIBUTIONS.items()
        for name in installed
        if re.fullmatch(pattern, name)
    ]


def main() -> None:
    process, answers = ctypes.PyDLL(None), []
    if hasattr(process, "whyoom_ask_1"):
        reply = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
        keep = reply(lambda address, length: answers.append(ctypes.string_at(address, length)))
        process.whyoom_ask_1(b"python", ctypes.c_double(0), ctypes.c_uint64(0), keep)
    facts = {
        "version": platform.python_version(),
        "executable": sys.executable,
        "is_preloaded": hasattr(process, "whyoom_is_loaded"),
        "has_readable_frames": answers == [b"true"],
        "has_gil": not sysconfig.get_config_var("Py_GIL_DISABLED"),
        "frameworks": frameworks(),
    }
    print("whyoom-probe", json.dumps(facts))


main()
