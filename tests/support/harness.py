"""Runs programs on the simulated device, with the shim or without, and reads what they leave."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from dev.cache import BYTECODE, TARGET
from dev.device import device
from dev.packages import cuda, runtime_name

PROGRAMS = Path(__file__).parents[1] / "programs"
FIXTURES = PROGRAMS.with_name("fixtures")
CLI = TARGET / "release/whyoom"
ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]
SETTINGS = ("WHYOOM_", "_WHYOOM_", "SIM_", "PYTORCH_", "CUDA_", "TF_", "XLA_", "JAX_", "CUPY_")
# No result may depend on how busy the machine is.
PATIENT = {"WHYOOM_HOLDER": "120s"}
MIB = 1 << 20
TOO_MUCH = 1 << 40
CONTEXT = 24 * MIB


def private(folder):
    """The private folder of the jobs that start in this one."""
    return folder.with_name(f"{folder.name}-state") / "whyoom"


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path

    def files(self, pattern="*"):
        return sorted(self.folder.glob(f"whyoom-reports/{pattern}"))

    def reports(self, trigger="*"):
        return [json.loads(path.read_text()) for path in self.files(f"*-{trigger}.json")]

    def report(self, trigger):
        """The only report with this trigger."""
        found = self.reports(trigger)
        assert len(found) == 1, f"{len(found)} {trigger} reports; status {self.status}\n{self.stdout}\n{self.stderr}"
        return found[0]

    def private_files(self):
        return sorted(path for path in private(self.folder).rglob("*") if path.is_file())

    def is_silent(self):
        has_files = (self.folder / "whyoom-reports").exists() or self.private_files()
        return "whyoom:" not in self.stderr and not has_files


@dataclass
class Runner:
    folder: Path
    shim: Path

    def options(self, variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
        environment = inherited | {"LD_LIBRARY_PATH": device()} | BYTECODE | PATIENT
        environment |= {"XDG_STATE_HOME": private(self.folder).parent} | variables
        environment = {name: str(value) for name, value in environment.items()}
        return {"env": environment, "cwd": self.folder, "stdin": subprocess.DEVNULL, "text": True}

    def bare(self, *command, **variables):
        done = subprocess.run(command, **self.options(variables), capture_output=True, timeout=180)
        return Result(done.returncode, done.stdout, done.stderr, self.folder)

    def __call__(self, *command, **variables):
        return self.bare(*command, **({"LD_PRELOAD": self.shim} | variables))

    def unchanged(self, *command, status=0, **variables):
        """Runs it both ways, and returns the watched run once it has ended and printed as the other."""
        bare, watched = self.bare(*command, **variables), self(*command, **variables)
        assert bare.status == status, bare.stdout + bare.stderr
        assert (watched.status, watched.stdout) == (bare.status, bare.stdout), watched.stderr
        return watched

    def compile(self, source, *options, name=None, major=13):
        result = self.folder / (name or Path(source).stem)
        result.parent.mkdir(exist_ok=True)
        shared = ["-shared", "-fPIC"] if ".so" in result.name else []
        include = [
            "-D_GNU_SOURCE",
            "-Werror",
            "-Wno-deprecated-declarations",
            "-Wno-unused-result",
            "-I",
            cuda(major) / "include",
        ]
        subprocess.run(["gcc", "-g", *shared, *include, PROGRAMS / source, "-o", result, *options], check=True)
        return result

    def program(self, source, *options, major=13):
        """Linked with the simulated runtime and driver."""
        return self.compile(source, *options, device() / runtime_name(major), device() / "libcuda.so.1", major=major)


def usually(usual, every):
    """Parameters, of which those that are not among the usual run only under `scripts/test --all`."""
    assert all(it in every for it in usual)
    rows = [(it if isinstance(it, tuple) else (it,), [] if it in usual else pytest.mark.wide) for it in every]
    return [pytest.param(*values, marks=marks) for values, marks in rows]


def pool(report, name, device=0):
    [found] = [p for d in report["devices"] if d["index"] == device for p in d["pools"] if p["name"] == name]
    return found


def live(report):
    """The sizes of the live chunks, by where they are."""
    places = {(d["index"], p["name"]): p["chunks"] for d in report["devices"] for p in d["pools"]}
    places |= {kind: report[kind] for kind in ["pinned", "managed"]}
    sizes = {place: sorted(chunk["bytes"] for chunk in chunks if chunk["origin"]) for place, chunks in places.items()}
    return {place: found for place, found in sizes.items() if found}


def frames(report, stack, kind):
    return [report["frames"][index] for index in report["stacks"][stack][kind]]


def line_of(source, text):
    [number] = [n for n, line in enumerate((PROGRAMS / source).read_text().splitlines(), 1) if line.endswith(text)]
    return number


def adds_up(device):
    ledger = device["ledger"]
    listed = ledger["outside_pools"] + (ledger["other_processes"] or [])
    parts = [ledger[f"{name}_bytes"] for name in ["live_chunk", "cached", "unattributed", "free"]]
    return sum(parts) + sum(entry["bytes"] or 0 for entry in listed) == device["total_bytes"]
