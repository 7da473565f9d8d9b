"""An OOM that the job catches costs a line or two, and the one that ends it gets the screen."""

import pytest
from dev.packages import PYTORCHES, pytorch
from harness import MIB, PROGRAMS


def job(run, scenario, release="2.16", **settings):
    result = run(pytorch(release), PROGRAMS / "pytorch/catching.py", scenario, WHYOOM_GROWTH="off", **settings)
    return result, [report["request"]["outcome"] for report in result.reports("oom")]


@pytest.mark.parametrize("allocator", ["backend:native", "backend:cudaMallocAsync"])
@pytest.mark.wide_after(1)
def test_a_batch_size_finder_costs_two_lines(run, allocator):
    result, outcomes = job(run, "finder", PYTORCH_CUDA_ALLOC_CONF=allocator)
    first, last = result.stderr.splitlines()
    assert (result.status, set(outcomes)) == (0, {"caught"})
    assert "3.91GiB wanted" in first and f"caught {result.stdout.count('caught')} OOMs and went on" in last


@pytest.mark.parametrize("release", PYTORCHES)
@pytest.mark.wide
def test_a_finder_does_not_use_up_the_report_of_the_oom_that_ends_the_job(run, release):
    result, outcomes = job(run, "finder_then_leak", release, WHYOOM_MAX_REPORTS=2)
    assert outcomes == ["caught", "fatal"]
    assert "held by  kept in finder_then_leak()" in result.stderr
    assert "ended the job (accumulating-tensors" in result.stderr.splitlines()[-1]


@pytest.mark.wide
def test_a_fatal_oom_that_repeats_a_caught_one_comes_last(run):
    result, outcomes = job(run, "same_failure_at_last")
    request = result.reports()[-1]["request"]
    assert (outcomes, request["bytes"], request["count"]) == (["caught", "fatal"], 2000 * MIB, 40)
    assert result.stderr.splitlines()[-1] == f"Full report: {result.files('*.log')[-1]}"


@pytest.mark.parametrize(
    ("scenario", "status", "outcome"),
    [
        ("finder_then_another_error", 1, "caught"),
        ("caught_at_the_end", 0, "caught"),
        ("caught_in_backward", 3, "caught"),
        ("logged_then_exit", 3, "fatal"),
        ("cleanup_then_raise", 1, "fatal"),
        ("ends_a_thread", 0, None),
    ],
)
@pytest.mark.wide_after(1)
def test_the_outcome_is_told_in_the_end_and_only_a_caught_one_goes_without_a_screen(run, scenario, status, outcome):
    result, outcomes = job(run, scenario)
    assert (result.status, outcomes[-1]) == (status, outcome)
    assert result.stderr.count("\nCause (") == (outcome != "caught")
    assert ("it ended the job" in result.files("*.log")[-1].read_text()) == (outcome == "fatal")


def test_a_job_that_leaves_with_no_handlers_still_has_its_line_and_its_diagnosis(run):
    result, outcomes = job(run, "hard_exit")
    assert outcomes == [None] and result.stderr.endswith(f"; see {result.files('*.log')[0]}\n")
    assert result.report("oom")["findings"][0]["cause"] == "oversized-request"


@pytest.mark.parametrize(
    ("file", "scenario", "outcome"), [("causes/native.c", "one_grid", "fatal"), ("triggers.c", "fail_once", "caught")]
)
def test_a_native_job_is_judged_by_its_status(run, file, scenario, outcome):
    result = run(run.program(file), scenario)
    assert result.report("oom")["request"]["outcome"] == outcome and result.stderr.count("whyoom:") == 1


def test_at_a_prompt_the_screen_comes_at_once(run):
    cell = "import torch; torch.empty(1 << 40, device='cuda')"
    script = f"import code, os; code.InteractiveConsole().runsource({cell!r}, '<python-input-0>'); os._exit(0)"
    stderr = run(pytorch(), "-c", script).stderr
    assert stderr.index("Cause (oversized-request)") < stderr.index("OutOfMemoryError")
