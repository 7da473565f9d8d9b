"""Attempts to make the shim harm the job, or give away what it should not."""

import json
import os
import shutil
import stat

import pytest
from dev.cache import TARGET
from dev.device import device
from dev.packages import python, pytorch, runtime_name
from harness import MIB, PROGRAMS, Runner, live
from jobs import STEADY, unshared


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("hostile"), None)
    libraries = [device() / runtime_name(13), device() / "libcuda.so.1", "-lstdc++", "-pthread"]
    return runner.compile("hostile.cpp", "-rdynamic", *libraries)


@pytest.fixture
def debug(tmp_path):
    """Only this build can be told to fail at its Nth lock or allocation."""
    return Runner(tmp_path, TARGET / "debug/libwhyoom.so")


@pytest.mark.wide_after(1)
def test_vfork_posix_spawn_and_exec_while_threads_allocate_and_report(each_build, job):
    result = each_build.unchanged(job, "spawn_among_threads")
    assert "failures = 0" in result.stdout and result.stderr.count("Full report") == 2
    assert live(result.reports("oom")[-1]) == {(0, "unpooled"): [100]} and not result.private_files()


def test_allocation_in_constructors_destructors_and_at_a_threads_exit(each_build, job):
    assert live(each_build.unchanged(job, "at_both_ends").report("oom")) == {(0, "unpooled"): [5, 7, 7, 7, 9]}


def test_an_exception_or_a_longjmp_leaves_a_hook_and_later_calls_still_count(each_build, job):
    other = each_build.compile("loader/leaving_preload.c", "-fexceptions", name="libleaving.so")
    result = each_build(job, "leave_through_hooks", LD_PRELOAD=f"{each_build.shim}:{other}", WHYOOM_AT_EXIT=1)
    assert (result.status, result.stdout) == (0, "from inside\n")
    assert live(result.report("exit")) == {(0, "unpooled"): [10, 20]}


def test_every_kind_of_report_from_a_thread_with_64_kib_of_stack(each_build, job):
    result = each_build.unchanged(job, "on_a_small_stack", WHYOOM_GROWTH="100MiB")
    assert {report["trigger"] for report in result.reports()} == {"growth", "oom"}


def test_a_file_that_takes_the_place_of_a_closed_stderr_is_not_written_to(each_build, job):
    result = each_build.unchanged(job, "stderr_is_closed")
    assert result.stdout.endswith("about.st_size = 0\n") and len(result.reports()) == 2


def test_nor_is_it_where_the_job_started_with_none(run, job):
    assert run.unchanged("sh", "-c", f"exec {job} stderr_is_closed 2>&-").stdout.endswith("about.st_size = 0\n")


def test_a_stderr_that_is_redirected_on_purpose_is(run, job):
    run(job, "stderr_is_redirected")
    assert [(run.folder / name).read_text().count("is out of memory") for name in ["first.txt", "second.txt"]] == [1, 1]


def test_a_job_that_closes_every_descriptor_keeps_its_new_ones(each_build, job):
    assert len(each_build.unchanged(job, "every_descriptor_is_closed").reports("oom")) == 2


def test_a_working_folder_that_is_deleted_stays_so(run, job):
    result = run.unchanged("sh", "-c", f"mkdir gone && cd gone && exec {job} folder_is_deleted")
    assert "The full report is above" in result.stderr and list(run.folder.iterdir()) == []


def test_on_a_full_disk_the_report_goes_to_stderr_and_nothing_is_left(run, job):
    fill = "mkdir -p disk && mount -t tmpfs -o size=64k none disk && cd disk && head -c 64k /dev/zero > filler"
    result = run.unchanged(*unshared(setup=fill), "sh", "-c", f"{job} large_and_failing; ls")
    assert result.stderr.count("No space left on device") == 1 and result.stdout.endswith("\nfiller\n")


@pytest.mark.parametrize("second", ["the same", "a copy"])
def test_the_library_listed_twice_reports_once(run, job, second):
    again = run.shim if second == "the same" else shutil.copy(run.shim, run.folder / "libwhyoom-copy.so")
    result = run(job, "large_and_failing", LD_PRELOAD=f"{run.shim}:{again}")
    assert result.stdout == run.bare(job, "large_and_failing").stdout and len(result.files()) == 2
    assert live(result.report("oom")) == {(0, "unpooled"): [1] + 200 * [MIB]}


def has_stepped_aside(result):
    return "no longer watched" in result.stderr or "too little memory left" in result.stderr


def assert_survives(result, bare):
    assert (result.status, result.stdout) == (bare.status, bare.stdout), result.stderr
    return has_stepped_aside(result)


@pytest.mark.parametrize("kind", ["lock", "memory"])
def test_a_panic_or_a_failed_allocation_anywhere_in_a_native_job(debug, job, kind):
    bare = debug.bare(job, "large_and_failing")
    counts = [2**power for power in range(1, 13)]
    results = [debug(job, "large_and_failing", WHYOOM_FAULT=f"{kind}:{count}", WHYOOM_AT_EXIT=1) for count in counts]
    assert sum(assert_survives(result, bare) for result in results) >= 8


@pytest.mark.parametrize("fault", [f"{kind}:{count}" for kind in ["lock", "memory"] for count in [3, 300]])
@pytest.mark.wide_after(1)
def test_the_same_in_pythons_allocator(debug, fault):
    command = [python("3.12"), STEADY, "traces"]
    assert_survives(debug(*command, WHYOOM_FAULT=fault), debug.bare(*command))


TRAINER = f"""
import runpy, torch
model, kept = torch.nn.Linear(1024, 1024).cuda(), []
try:
    while True:
        kept.append(model(torch.ones(1024, 1024, device="cuda")).sum())
        kept[-1].backward(retain_graph=True)
except torch.OutOfMemoryError:
    print(len(kept) > 200)
runpy.run_path("{PROGRAMS}/autograd_at_exit.py")
"""


@pytest.mark.parametrize("fault", ["lock:700", "memory:1500"])
@pytest.mark.wide_after(1)
def test_the_same_in_pytorch(debug, fault):
    result = debug(pytorch(), "-c", TRAINER, WHYOOM_HOST="off", WHYOOM_FAULT=fault)
    assert (result.status, result.stdout) == (0, "True\n") and has_stepped_aside(result)


def test_files_are_private_and_follow_no_planted_link(run, job):
    victim = run.folder / "victim"
    victim.write_text("mine")
    os.utime(victim, (5, 5))
    result = run("sh", "-c", f"umask 0; exec {job} plant_links", WHYOOM_DIR="whyoom-reports")
    assert (victim.read_text(), victim.stat().st_mtime, (run.folder / "not-there").exists()) == ("mine", 5, False)
    assert [stat.S_IMODE(path.lstat().st_mode) for path in result.files() if not path.is_symlink()] == [0o600] * 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's link")
def test_the_folder_may_be_a_link_of_the_users_own_and_of_nobody_elses(run, job):
    (run.folder / "elsewhere").mkdir()
    (link := run.folder / "whyoom-reports").symlink_to("elsewhere")
    os.lchown(link, 4321, 4321)
    planted = run(job, "large_and_failing")
    assert not planted.files() and "another user's" in planted.stderr
    os.lchown(link, 0, 0)
    assert run(job, "large_and_failing").report("oom")


def test_no_file_holds_a_variable_or_a_secret_argument(run, job):
    arguments = ["--wandb-api-key", "hunter2", "--data=s3://ann:hunter2@store/set", "--tokenizer", "gpt2"]
    result = run(job, "large_and_failing", *arguments, ANYTHING="hunter2", HF_TOKEN="hunter2", WHYOOM_STDERR="full")
    assert not any("hunter2" in text for text in [result.stderr, *(path.read_text() for path in result.files())])
    shown = ["--wandb-api-key", "***", "--data=s3://ann:***@store/set", "--tokenizer", "gpt2"]
    assert [json.loads(path.read_text())["process"]["command"][2:] for path in result.files("*.json")] == [shown]


@pytest.mark.wide
def test_64_threads_and_ten_million_operations_end_with_the_devices_own_books(run, job):
    result = run(job, "stress", "10000000", WHYOOM_AT_EXIT=1)
    verdict, *books = result.stdout.splitlines()
    assert (result.status, verdict) == (0, "failures = 0") and result.report("oom")["request"]["count"] > 10
    pools = result.report("exit")["devices"][0]["pools"]
    chunks = [f"{chunk['address']} {chunk['bytes']}" for pool in pools for chunk in pool["chunks"] if chunk["origin"]]
    assert sorted(chunks) == sorted(books) and sum(pool["num_allocs"] for pool in pools) == 5_000_000
