"""Python stacks, read without the GIL."""

import json
import sys

import pytest
from dev.cache import ROOT, output
from dev.packages import PYTHONS, UNKNOWN_PYTHON, python
from harness import MIB, PROGRAMS, frames, line_of, live, pool, usually

ALLOCATE = "import ctypes; ctypes.CDLL('libcudart.so.13').cudaMalloc(ctypes.byref(ctypes.c_void_p()), 100)"


def test_the_table_of_layouts_is_what_the_headers_give():
    generated = output(sys.executable, ROOT / "scripts/python-layouts", *map(python, PYTHONS))
    assert generated == (ROOT / "shim/src/python/layouts.rs").read_text()


def interpreter(version):
    """The machine's own Python is some other build, often one with a shared libpython."""
    return "python3" if version == "system" else python(version)


def source_of(run, pool_name):
    """The arguments that make a program take its memory from this pool. The stacks of a pool's chunks are foreseen."""
    return [run.compile("telling_pool.c", name="libpool.so")] if pool_name == "pytorch" else []


@pytest.mark.parametrize("pool_name", ["unpooled", "pytorch"])
@pytest.mark.parametrize("version", usually(["3.10", "3.12", "3.14t"], [*PYTHONS, "system"]))
def test_stacks_equal_tracebacks(run, version, pool_name):
    command = interpreter(version), PROGRAMS / "python_stacks.py", *source_of(run, pool_name)
    result = run(*command, WHYOOM_AT_EXIT=1, WHYOOM_GROWTH="off")
    report = result.report("exit")
    found = {
        str(chunk["bytes"]): [
            [f["file"], f["line"], f["function"]] for f in frames(report, chunk["origin"]["stack"], "python")
        ]
        for chunk in pool(report, pool_name)["chunks"]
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


@pytest.mark.parametrize("pool_name", ["unpooled", "pytorch"])
def test_stacks_that_nothing_refers_to_are_not_kept(run, pool_name):
    result = run(python("3.12"), PROGRAMS / "endless_sites.py", *source_of(run, pool_name), WHYOOM_AT_EXIT=1)
    before, after = map(int, result.stdout.split())
    assert after - before < 10 * MIB
    assert [site["location"]["file"] for site in result.report("exit")["sites"]] == ["kept.py"]


@pytest.mark.parametrize(
    ("setting", "trigger", "last"),
    [({"WHYOOM_WATERMARK": "1MiB"}, "watermark", 1448), ({"WHYOOM_GROWTH": "1MiB"}, "growth", 1449)],
)
def test_the_chunk_that_crosses_a_threshold_has_its_report_though_it_is_the_last(run, setting, trigger, last):
    """Chunks of 1, 2, 3... bytes pass 1 MiB with that of 1,448. They count as growth once the loop has come round."""
    job = "import ctypes, os, sys\nfor size in range({}): ctypes.CDLL(sys.argv[1]).change(size + 1)\nos._exit(0)"
    library = source_of(run, "pytorch")
    assert run(python("3.12"), "-c", job.format(last - 1), *library, **setting).is_silent()
    report = run(python("3.12"), "-c", job.format(last), *library, WHYOOM_HOLDER="off", **setting).report(trigger)
    assert live(report) == {(0, "pytorch"): list(range(1, last + 1))}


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
