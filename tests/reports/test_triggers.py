"""When there is a report, and when there is none."""

import pytest
from harness import MIB, TOO_MUCH, live, pool


@pytest.fixture
def job(run):
    return run.program("triggers.c")


def test_a_steady_job_prints_nothing_and_leaves_nothing(run, job):
    result = run.unchanged(job, "steady")
    assert result.is_silent() and result.stderr == ""


def test_a_leak_is_reported_at_the_threshold_at_each_doubling_and_before_the_abort(run, job):
    result = run(job, "leak_and_abort", SIM_MIB=4096, WHYOOM_GROWTH="400MiB")
    assert [report["trigger"] for report in result.reports()] == ["growth"] * 4 + ["oom"]
    rises = [report["growth"]["to_bytes"] - report["growth"]["from_bytes"] for report in result.reports("growth")]
    assert rises == [400 * MIB, 800 * MIB, 1600 * MIB, 3200 * MIB]


def test_growth_can_be_switched_off(run, job):
    assert [report["trigger"] for report in run(job, "leak_and_abort", WHYOOM_GROWTH="off").reports()] == ["oom"]


@pytest.mark.parametrize(("level", "in_use"), [("50%", 600), ('"250 MiB"\r', 300)])
def test_the_watermark_reports_the_first_time_it_is_passed(run, job, level, in_use):
    report = run(job, "rise_and_fall", WHYOOM_WATERMARK=level).report("watermark")
    assert pool(report, "unpooled")["in_use_bytes"] == in_use * MIB


def test_the_exit_report_has_the_peak(run, job):
    result = run(job, "rise_and_fall", WHYOOM_AT_EXIT="Yes")
    report = result.report("exit")
    assert (report["devices"][0]["peak_in_use_bytes"], live(report)) == (800 * MIB, {(0, "unpooled"): [2 * MIB]})
    assert "Peak in use: 800.00MiB" in result.stderr


@pytest.mark.parametrize(("scenario", "stdout"), [("signal_self", ""), ("signal_self_with_own_handler", "handled\n")])
def test_a_signal_gives_a_report_and_the_job_goes_on(run, job, scenario, stdout):
    result = run(job, scenario, WHYOOM_SIGNAL="sigusr2")
    assert (result.status, result.stdout) == (0, stdout)
    report = result.report("signal")
    assert live(report) == {(0, "unpooled"): [10 * MIB]}
    # The reporting thread has no context, so this is NVML's figure.
    assert report["devices"][0]["ledger"]["free_bytes"] == (1024 - 24 - 10) * MIB


@pytest.mark.parametrize("scenario", ["halve", "free_cache_and_retry", "retry_through_a_helper"])
def test_a_retry_that_succeeds_withdraws_the_report(run, job, scenario):
    result = run.unchanged(job, scenario)
    assert not (run.folder / "whyoom-reports").exists()
    assert "withdrawn" in result.stderr.splitlines()[-1] and result.stderr.count("Full report") == 1


@pytest.mark.parametrize("scenario", ["fail_then_take_less_elsewhere", "another_thread_succeeds"])
def test_an_unrelated_success_withdraws_nothing(each_build, scenario):
    result = each_build.unchanged(each_build.program("triggers.c"), scenario)
    assert result.report("oom")["request"]["bytes"] == TOO_MUCH


def test_the_same_failure_folds_into_one_report(run, job):
    result = run(job, "fail_often")
    assert result.report("oom")["request"]["count"] == 5000
    assert result.stderr.count("out of memory") == 1


@pytest.mark.parametrize(("most", "kept"), [(1, [0, 9]), (4, [0, 7, 8, 9])])
def test_the_first_and_the_latest_oom_are_kept(run, job, most, kept):
    result = run(job, "fail_in_many_sizes", WHYOOM_MAX_REPORTS=most)
    assert [report["request"]["bytes"] - TOO_MUCH for report in result.reports()] == kept
    assert len(result.files()) == 2 * len(kept)


def test_pinned_memory_that_runs_out_is_not_blamed_on_a_gpu(run, job):
    result = run(job, "fail_pinned")
    request = result.report("oom")["request"]
    assert (request["memory"], request["device"], request["bytes"]) == ("pinned", None, TOO_MUCH)
    assert "out of pinned host memory" in result.stderr


@pytest.mark.parametrize(
    ("scenario", "call", "other_mib"),
    [
        ("no_room_in_set_device", "cuDevicePrimaryCtxRetain", 1010),
        ("no_room_in_first_malloc", "cuDevicePrimaryCtxRetain", 1010),
        ("no_room_in_first_free", "cuDevicePrimaryCtxRetain", 1010),
        ("no_room_for_module", "cuModuleLoadData", 999),
        ("no_room_for_library", "cuLibraryLoadData", 999),
        ("no_room_for_graph", "cuGraphInstantiateWithFlags", 999),
    ],
)
def test_contexts_code_and_graphs_can_run_out_too(run, scenario, call, other_mib):
    report = run.unchanged(run.program("contexts.c"), scenario, SIM_OTHER_MIB=other_mib).report("oom")
    request = report["request"]
    assert (request["call"], request["bytes"], request["device"]) == (call, None, 0)
    assert request["location"]["function"] == scenario
    assert [other["bytes"] for other in report["devices"][0]["ledger"]["other_processes"]] == [other_mib * MIB]
