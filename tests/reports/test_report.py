"""What a report says, where it goes, and how the settings change that."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from unittest.mock import ANY

import pytest
from harness import CONTEXT, MIB, PROGRAMS, TOO_MUCH, adds_up, frames, line_of, pool


@pytest.fixture
def job(run):
    return run.program("triggers.c")


def test_the_log_is_a_bfc_dump(run, job):
    result = run(job, "fail_once", RANK=3)
    report = result.report("oom")
    stem = f"{socket.gethostname()}-{report['process']['pid']}-rank3-001-oom"
    assert [path.name for path in result.files()] == [f"{stem}.json", f"{stem}.log"]
    log = result.files("*.log")[0].read_text()
    assert re.findall(r"^Bin \((\d+)\)", log, re.MULTILINE) == [str(256 << index) for index in range(21)]
    for text in [
        "Bin (8388608): \tTotal Chunks: 1, Chunks in use: 1. 10.00MiB allocated for chunks. 10.00MiB in use in bin. "
        "10.00MiB client-requested in use in bin.\n",
        "Next region of size 10485760\nInUse at ",
        "1 Chunks of size 10485760 totalling 10.00MiB\nSum Total of in-use chunks: 10.00MiB\n",
        "\nMaxAllocSize:                 10.00MiB\n",
        "*" * 100,
    ]:
        assert text in log
    assert report["schema"] == 1 and [finding["cause"] for finding in report["findings"]] == ["oversized-request"]
    assert (report["request"]["bytes"], report["request"]["call"]) == (TOO_MUCH, "cudaMalloc")


def test_a_region_has_its_thread_its_time_and_inlined_frames_with_their_source(run):
    report = run(run.program("triggers.c", "-O2"), "leak_and_abort", WHYOOM_GROWTH="off").report("oom")
    at = report["sites"][0]["location"]
    assert (at["file"], at["line"]) == (str(PROGRAMS / "triggers.c"), line_of("triggers.c", "the leak"))
    assert at["source"].endswith("// the leak")
    origins = [region["origin"] for region in pool(report, "unpooled")["regions"]]
    names = [frame["function"] for frame in frames(report, report["sites"][0]["stacks"][0]["stack"], "native")]
    assert names[:3] == ["halo", "leak_and_abort", "main"]
    assert {origin["thread"] for origin in origins} == {report["process"]["pid"]}
    assert 0 < min(o["seconds"] for o in origins) < max(o["seconds"] for o in origins) <= report["seconds"]


@pytest.mark.parametrize(("strip", "function"), [("--strip-debug", "fail_once"), ("--strip-all", None)])
def test_a_frame_is_named_only_as_far_as_its_file_tells(run, job, strip, function):
    subprocess.run(["strip", strip, job], check=True)
    at = run(job, "fail_once").report("oom")["request"]["location"]
    assert (at["function"], at["line"], at["module"]) == (function, None, str(job))


def test_a_program_that_was_rebuilt_meanwhile_gives_no_wrong_names(run, job):
    shutil.copy(run.program("unchanged.c"), run.folder / "replacement")
    assert run(job, "rebuilt_while_running").report("oom")["request"]["location"]["function"] is None


def test_the_ledger_names_other_processes_and_adds_up(run, job):
    result = run(job, "fail_once", SIM_DEVICES=3, CUDA_VISIBLE_DEVICES=2, SIM_OTHER_DEVICE=2, SIM_OTHER_MIB=300)
    [gpu] = result.report("oom")["devices"]
    command = Path("/proc/self/cmdline").read_text().split("\0")[0]
    assert gpu["ledger"] == {
        "live_chunk_bytes": 0,
        "cached_bytes": 0,
        "outside_pools": [{"library": "triggers", "bytes": 10 * MIB, "regions": 1}],
        "other_processes": [{"pid": os.getpid(), "command": ANY, "bytes": 300 * MIB, "likely": False}],
        "unattributed_bytes": CONTEXT,
        "free_bytes": (1024 - 310) * MIB - CONTEXT,
    }
    assert gpu["ledger"]["other_processes"][0]["command"].split()[0] == command
    assert (gpu["index"], gpu["total_bytes"], gpu["uuid"][-2:]) == (0, 1024 * MIB, "02")


@pytest.mark.parametrize("mode", ["empty", "no-bytes", "broken"])
def test_what_nvml_does_not_tell_is_unattributed(run, job, mode):
    result = run(job, "fail_once", SIM_NVML=mode, SIM_OTHER_MIB=300)
    [gpu] = result.report("oom")["devices"]
    assert adds_up(gpu) and gpu["ledger"]["unattributed_bytes"] == 300 * MIB + CONTEXT
    assert "0B  other processes" not in result.files("*.log")[0].read_text()


def test_an_async_pool_shows_its_cache_and_no_free_chunks(run, job):
    found = pool(run(job, "fail_async").report("oom"), "cuda-async")
    assert (found["in_use_bytes"], found["reserved_bytes"], found["largest_free_chunk_bytes"]) == (MIB, 128 * MIB, None)


def test_stderr_gets_the_summary_the_whole_log_or_nothing(run, job):
    summary, full, off = (run(job, "fail_once", WHYOOM_STDERR=amount).stderr for amount in ["", "FULL", "off"])
    assert len(summary.splitlines()) <= 40 and "Bin (256)" not in summary
    assert os.path.isfile(summary.splitlines()[-1].removeprefix("Full report: "))
    assert "Bin (256)" in full and off == ""


def test_the_folder_is_relative_to_where_the_process_started(run, job):
    run(job, "fail_in_another_folder", WHYOOM_DIR="'a b/c'\r")
    assert [path.stat().st_mode & 0o777 for path in (run.folder / "a b/c").iterdir()] == [0o600, 0o600]


@pytest.mark.parametrize("folder", ["/proc/nowhere", "triggers/below-a-file"])
def test_a_folder_that_cannot_be_written_costs_only_the_files(run, job, folder):
    result = run.unchanged(job, "fail_once", WHYOOM_DIR=folder)
    assert "Sum Total of in-use chunks: 10.00MiB" in result.stderr
    assert re.search(f"cannot write to .*{folder}", result.stderr)


def test_a_bad_setting_gets_one_line_however_many_processes_the_job_has(run, job):
    result = run("/bin/sh", "-c", f"{job} steady; {job} steady; true", WHYOOM_GROWTH="lots", WHYOOM_WATERMRK="1g")
    growth, unknown = sorted(result.stderr.splitlines())
    assert result.status == 0
    assert 'WHYOOM_GROWTH="lots"' in growth and "512MiB" in growth
    assert "WHYOOM_WATERMRK" in unknown and "_WATERMARK" in unknown
