"""Python stacks, read without the GIL."""

import json
import sys

import pytest
from dev.cache import ROOT, output
from dev.packages import PYTHONS, UNKNOWN_PYTHON, python
from harness import MIB, PROGRAMS, frames, line_of, pool

ALLOCATE = "import ctypes; ctypes.CDLL('libcudart.so.13').cudaMalloc(ctypes.byref(ctypes.c_void_p()), 100)"


def test_the_table_of_layouts_is_what_the_headers_give():
    generated = output(sys.executable, ROOT / "scripts/python-layouts", *map(python, PYTHONS))
    assert generated == (ROOT / "shim/src/python/layouts.rs").read_text()


def interpreter(version):
    """The machine's own Python is some other build, often one with a shared libpython."""
    return "python3" if version == "system" else python(version)


@pytest.mark.parametrize("version", [*PYTHONS, "system"])
@pytest.mark.wide_after(2)
def test_stacks_equal_tracebacks(run, version):
    result = run(interpreter(version), PROGRAMS / "python_stacks.py", WHYOOM_AT_EXIT=1, WHYOOM_GROWTH="off")
    report = result.report("exit")
    found = {
        str(chunk["bytes"]): [
            [f["file"], f["line"], f["function"]] for f in frames(report, chunk["origin"]["stack"], "python")
        ]
        for chunk in pool(report, "unpooled")["chunks"]
    }
    expected = json.loads(result.stdout)
    assert len(found) == len(expected) > 2000
    for size, stack in expected.items():
        assert found[size] == stack


def test_an_unknown_python_gets_native_stacks_and_a_note(run):
    result = run.unchanged(python(UNKNOWN_PYTHON), "-c", ALLOCATE, WHYOOM_AT_EXIT=1)
    [stack] = result.report("exit")["stacks"]
    assert stack["native"] and not stack["python"]
    assert f"This Python ({UNKNOWN_PYTHON}." in result.stderr


def test_a_source_file_that_changed_meanwhile_is_not_quoted(run):
    script = run.folder / "edited.py"
    edit = "import os, time; open(__file__, 'w').write('something else'); os.utime(__file__, (time.time(),) * 2)"
    script.write_text(f"{ALLOCATE}\n{edit}\n")
    at = run(python("3.12"), script, WHYOOM_AT_EXIT=1).report("exit")["sites"][0]["location"]
    assert (at["line"], at.get("source")) == (1, None)


def test_stacks_that_nothing_refers_to_are_not_kept(run):
    result = run(python("3.12"), PROGRAMS / "endless_sites.py", WHYOOM_AT_EXIT=1)
    before, after = map(int, result.stdout.split())
    assert after - before < 10 * MIB
    assert [site["location"]["file"] for site in result.report("exit")["sites"]] == ["kept.py"]


@pytest.mark.parametrize("version", PYTHONS)
@pytest.mark.wide_after(2)
def test_only_the_threads_of_a_pool_that_ends_with_its_call_are_given_that_calls_line(run, version):
    source = "pools_of_threads.py"
    result = run.unchanged(python(version), PROGRAMS / source, WHYOOM_AT_EXIT=1)
    assert "can't start new thread" in result.stdout
    sites = {site["bytes"] // MIB: site["location"] for site in result.report("exit")["sites"]}
    assert sites.pop(8 + 16)["file"].endswith("/lasting.py")
    marks = {1: "# directly", 2: "# the first", 4: "# the second"}
    assert {mib: at["line"] for mib, at in sites.items()} == {mib: line_of(source, it) for mib, it in marks.items()}
