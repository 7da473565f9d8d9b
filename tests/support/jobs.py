"""Starts jobs that do not end by themselves, kills them as the kernel would, and reads what they leave."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import CLI, MIB, PROGRAMS, Runner, line_of, private

LEAKS, STEADY, LOADER = (PROGRAMS / f"host/{name}.py" for name in ["leaks", "steady", "loader"])


def until(is_done, seconds=60):
    end = time.monotonic() + seconds
    while not (result := is_done()):
        assert time.monotonic() < end, "it did not come to that"
        time.sleep(0.005)
    return result


def resident(pid):
    """Without the pages of files."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem"))) * 1024


def children(pid):
    listed = subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True, text=True)
    return [int(child) for child in listed.stdout.split()]


def command_of(runner):
    """The process that `whyoom run` has started, beside the one that witnesses signals."""
    [command] = [pid for pid in children(runner) if Path(f"/proc/{pid}/comm").read_text() != "signal-witness\n"]
    return command


def states(run):
    return sorted(private(run.folder).glob("*.state"))


def shown(run):
    printed = run.bare(CLI, "report", "--format", "json")
    assert printed.status == 0, printed.stderr
    return json.loads(printed.stdout)


@dataclass
class Job:
    run: Runner
    process: subprocess.Popen

    @property
    def stderr(self):
        return (self.run.folder / "stderr").read_text()

    def until(self, is_done):
        def check():
            assert self.process.poll() is None, self.stderr
            return is_done()

        return until(check)

    def grown_to(self, mib):
        self.until(lambda: resident(self.process.pid) >= mib * MIB)
        return self

    def ready(self):
        assert self.process.stdout.readline() == "ready\n", self.stderr
        return self

    def with_a_fresh_state(self):
        """The first change of the file may come from a reading that had begun already."""
        [state] = self.until(lambda: states(self.run))
        for _ in range(2):
            before = state.stat().st_mtime_ns
            self.until(lambda before=before: state.stat().st_mtime_ns != before)
        return self

    def warnings(self):
        found = []
        for path in sorted(self.run.folder.glob("whyoom-reports/*-host.json")):
            with suppress(FileNotFoundError):
                found.append(json.loads(path.read_text()))
        return found

    def kill(self):
        """All its processes at once. Returns the last report."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        return shown(self.run)[-1]


@contextmanager
def started(run, *command, **variables):
    options = run.options({"LD_PRELOAD": run.shim, "MPLBACKEND": "Agg"} | variables)
    with (
        (run.folder / "stderr").open("w") as stderr,
        subprocess.Popen(command, **options, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True) as process,
    ):
        try:
            yield Job(run, process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def verdict(report):
    """The first finding's cause and line."""
    assert report["findings"], report["host"]
    finding = report["findings"][0]
    return finding["cause"], (finding["location"] or {}).get("line")


def marked(source, name):
    return line_of(source, f"{'#' if Path(source).suffix == '.py' else '//'} {name}")


def unshared(*options, setup=":"):
    """The start of a command that runs in namespaces of its own."""
    start = ["unshare", "--map-root-user", "--mount", *options, "sh", "-c", f'{setup} && exec "$@"', "sh"]
    if subprocess.run(["unshare", "--map-root-user", "--mount", *options, "true"], capture_output=True).returncode:
        pytest.skip("this system gives no namespaces")
    return start
