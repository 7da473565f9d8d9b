"""The job cannot tell that it is watched. Where a test names another project, that is where a preload once failed."""

import re
import signal

import pytest
from dev.cache import output
from dev.device import device
from dev.packages import runtime_name
from harness import MIB, TOO_MUCH, adds_up, live


@pytest.fixture
def run(each_build):
    return each_build


@pytest.fixture
def job(run):
    return run.program("unchanged.c")


@pytest.fixture
def host(run):
    return run.compile("loader/host.c")


def link(run, digit, *options):
    return run.compile("loader/chain.c", f"-DDIGIT={digit}", "-Wl,--no-as-needed", *options, name=f"liblink{digit}.so")


def client(run, major):
    return run.compile("loader/client.c", device() / runtime_name(major), name=f"libclient{major}.so", major=major)


@pytest.mark.parametrize("scenario", ["last_error", "errno_and_dlerror", "contexts", "signals_and_threads"])
def test_the_jobs_state_is_the_same_after_a_report(run, job, scenario):
    # Watching host RAM takes threads.
    assert run.unchanged(job, scenario, SIM_DEVICES=2, WHYOOM_HOST=scenario != "signals_and_threads").reports("oom")


def test_rtld_next_and_rtld_default_stay_relative_to_their_caller(run, host):
    """HAMi-core 315 and 279"""
    first = link(run, 1, link(run, 2, link(run, 3)))
    result = run.unchanged(host, "open", first, "call", "chain", "call", "by_default_lookup")
    assert result.stdout == "chain: 321\nby_default_lookup: 1\n"


def test_a_name_is_not_taken_for_cudas_because_it_begins_with_cu(run, host):
    """HAMi-core 215"""
    result = run.unchanged(host, "open", link(run, 4), "call", "cudnnCreate", "find", "cudnnCreate", "find", "cuserid")
    assert result.stdout.startswith("cudnnCreate: 4\n")


@pytest.mark.parametrize("binding", [[], ["-Wl,-Bsymbolic"]], ids=["interposable", "symbolic"])
def test_a_driver_that_looks_up_its_own_functions_counts_once(run, host, binding):
    """HAMi-core 326"""
    inner = f'-DINNER="{device() / "libcuda.so.1"}"'
    outer = run.compile("loader/forwarding_driver.c", inner, *binding, name="wsl/libcuda.so.1")
    result = run.unchanged(host, "open", outer, "call", "take", WHYOOM_AT_EXIT=1)
    report = result.report("exit")
    assert (live(report), report["devices"][0]["pools"][0]["num_allocs"]) == ({(0, "unpooled"): [55]}, 1)


def test_the_version_that_was_asked_for_is_given(run, job):
    """HAMi-core 320"""
    result = run.unchanged(job, "old_versions", SIM_DEVICES=2, WHYOOM_AT_EXIT=1)
    assert live(result.report("exit")) == {(1, "unpooled"): [100]}


def test_a_client_of_cu_get_proc_address_v2_alone_is_seen(run):
    """nvshare 11"""
    program = run.compile("runtime_family.c", device() / "libcudart_static13.a", "-lstdc++")
    assert 1001 in live(run.unchanged(program, WHYOOM_AT_EXIT=1).report("exit"))[0, "unpooled"]


def test_no_hook_is_offered_for_what_is_not_there(run, job, host):
    """nvshare 18"""
    assert "memory = 0\n" in run.unchanged(job, "absent_from_the_driver", SIM_DRIVER_VERSION=11080).stdout
    assert "found" not in run.unchanged(host, "find", "cudaMalloc", "open", link(run, 1), "find", "cuMemCreate").stdout
    only_local = run.unchanged(host, "open", client(run, 13), "find", "cudaMalloc").stdout
    assert [line.endswith("found") for line in only_local.splitlines()] == [False, False, False, True]


def test_the_library_needs_only_public_parts_of_the_c_library(run):
    """KubeShare 26, torch_memory_saver 108"""
    about = output("readelf", "--wide", "--dynamic", "--version-info", run.shim)
    needed = set(re.findall(r"NEEDED.*\[(\w+)", about))
    assert "libc" in needed and needed <= {"libc", "libgcc_s", "libm", "libdl", "libpthread", "librt", "ld"}
    assert "GLIBC_PRIVATE" not in about
    assert not re.search(r" (cu|nvml|_?Py)", output("nm", "--dynamic", "--undefined-only", run.shim))
    script = "echo $(ls -d /) | cat; grep Threads /proc/$$/status; exit 7"
    assert run.unchanged("/bin/sh", "-c", script, status=7, LD_LIBRARY_PATH="", WHYOOM_AT_EXIT=1).is_silent()


def test_dlopen_still_searches_its_callers_runpath(run, host):
    """memray 212"""
    run.compile("loader/chain.c", "-DDIGIT=9", name="parts/libpart.so")
    library = link(run, 1, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/parts")
    assert run.unchanged(host, "open", library, "call", "opens_its_part").stdout == "opens_its_part: 1\n"


def test_unknown_and_null_pointers_are_passed_on_unread(run, job):
    """HAMi-core 217 and 333"""
    assert run.unchanged(job, "odd_arguments").report("oom")["request"]["bytes"] == 2**64 - 1


def test_host_vmm_memory_is_not_charged_to_a_gpu(run, job):
    """HAMi-core 187"""
    report = run.unchanged(job, "host_vmm", WHYOOM_AT_EXIT=1).report("exit")
    assert live(report) == {(0, "unpooled"): [100], "pinned": [64 * MIB]}


def test_a_child_that_is_forked_before_cuda_is_watched(run):
    """HAMi-core 199"""
    result = run(run.program("triggers.c"), "signal_in_forked_child", WHYOOM_SIGNAL="USR2")
    assert [report["trigger"] for report in result.reports()] == ["signal", "oom"]


def test_a_report_does_not_ruin_a_graph_capture(run, job):
    """cccl 11360"""
    result = run.unchanged(job, "graph_capture")
    assert "cudaStreamEndCapture(stream, &graph) = 0\n" in result.stdout
    report = result.report("oom")
    assert live(report) == {(0, "cuda-async"): [100]}
    assert report["devices"][0]["pools"][0]["reserved_bytes"] == 32 * MIB


def test_process_ids_from_another_namespace_name_nobody(run, job):
    """HAMi-core 112"""
    result = run.unchanged(job, "last_error", SIM_NVML="host-pids", SIM_OTHER_MIB=500, SIM_OTHER_PID=1)
    [gpu] = result.report("oom")["devices"]
    assert gpu["ledger"]["other_processes"] == [{"pid": 5000001, "command": None, "bytes": 500 * MIB, "likely": True}]
    assert adds_up(gpu) and "likely" in result.stderr


def test_a_failure_keeps_its_exit_status(run, job):
    """torchtitan 2362"""
    assert run.unchanged(job, "exit_with_3", status=3, WHYOOM_AT_EXIT=1).report("oom")
    assert run.unchanged(run.program("triggers.c"), "leak_and_abort", status=-signal.SIGABRT).reports("growth")


@pytest.mark.parametrize("opening", ["open", "open-global"])
def test_each_of_two_runtimes_gets_its_own_callers_calls(run, host, opening):
    steps = [opening, client(run, 13), "call", "take", "call", "error"]
    steps += ["open", client(run, 12), "call", "take", "call", "fail", "call", "error"]
    steps += ["open", client(run, 13), "call", "error", "call", "take_by_default_lookup"]
    if opening == "open-global":
        steps[0:2] = [opening, runtime_name(13), "open", steps[1]]
    result = run.unchanged(host, *steps, WHYOOM_AT_EXIT=1)
    assert re.findall(r"error: (\d)", result.stdout) == ["0", "2", "0"]
    assert live(result.report("exit")) == {(0, "unpooled"): [12, 13, 77]}


def test_a_library_that_takes_the_place_of_a_closed_one_is_bound_afresh(run, host):
    steps = ["open", "libcuda.so.1"]
    for major in [12, 13] * 6:
        steps += ["open", client(run, major), "call", "take", "close"]
    report = run.unchanged(host, *steps, WHYOOM_AT_EXIT=1).report("exit")
    shares = report["devices"][0]["ledger"]["outside_pools"]
    assert {share["library"]: share["bytes"] for share in shares} == {"libclient12.so": 72, "libclient13.so": 78}


def test_a_constructor_that_runs_before_ours_gets_its_dlerror(run):
    library = link(run, 1)
    host = run.compile("loader/host.c", "-Wl,--no-as-needed", library)
    assert run.unchanged(host, "open", library, "call", "had_early_error").stdout == "had_early_error: 1\n"


@pytest.mark.parametrize("order", ["{other}:{shim}", "{shim}:{other}"])
def test_another_preload_sees_every_call_too(run, order):
    other, program = run.compile("loader/other_preload.c", name="libother.so"), run.program("triggers.c")
    result = run(program, "fail_once", LD_PRELOAD=order.format(other=other, shim=run.shim))
    assert result.stdout == run.bare(program, "fail_once", LD_PRELOAD=other).stdout
    assert f"the other preload saw {TOO_MUCH}" in result.stdout
    assert live(result.report("oom")) == {(0, "unpooled"): [10 * MIB]}


def test_a_forked_child_holds_no_lock_and_calls_no_driver(run, job):
    result = run.unchanged(job, "fork_among_threads", WHYOOM_AT_EXIT=1)
    assert result.stdout == "failures = 0\n"
    assert live(result.report("exit")) == {(0, "unpooled"): [MIB]}


def test_writing_a_report_raises_no_signal(run, job):
    assert run.unchanged(job, "stderr_is_a_closed_pipe").report("oom")
    before = run.unchanged(job, "files_may_not_grow")
    assert "File too large" in before.stderr and len(before.files()) == 2


@pytest.mark.parametrize("place", ["ledger", "report"])
def test_a_panic_prints_one_line_and_the_job_runs_on(run, place):
    result = run.unchanged(run.program("triggers.c"), "fail_in_many_sizes", WHYOOM_FAULT=place, RUST_BACKTRACE=1)
    [line] = result.stderr.splitlines()
    assert "no longer watched" in line and not result.files()
