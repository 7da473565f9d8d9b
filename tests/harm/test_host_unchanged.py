"""Watching host RAM does the job no harm, and takes little room."""

import os
import time

import pytest
from dev.packages import HOST_ALLOCATORS, host_allocator, python
from harness import MIB
from jobs import STEADY, resident, started, states

THREADS = "import os; print(len(os.listdir('/proc/self/task')), os.listdir())"


@pytest.mark.parametrize("command", [["sh", "-c", "ls /proc/$$/task . | wc -l"], ["python3", "-c", THREADS]], ids=str)
def test_a_small_process_gets_no_thread_and_no_file(run, command):
    assert run.unchanged(*command).is_silent()


def test_nor_does_a_large_one_with_the_setting_off(run):
    script = f"data = b'x' * 200_000_000; {THREADS}"
    assert run.unchanged(python("3.12"), "-c", script, WHYOOM_HOST="off").stdout == "1 []\n"
    assert run(python("3.12"), "-c", script).stdout == "3 []\n"


@pytest.mark.parametrize("scenario", ["descriptors", "fork_among_threads", "odd_calls", "pthread_exit"])
@pytest.mark.wide_after(2)
def test_the_job_behaves_as_it_does_unwatched(each_build, heap, scenario):
    assert each_build.unchanged(heap, scenario).is_silent()


@pytest.mark.parametrize("scenario", ["fork_among_threads", "odd_calls", "too_much_for_new"])
@pytest.mark.parametrize("name", HOST_ALLOCATORS)
@pytest.mark.wide_after(1)
def test_and_so_it_does_with_another_allocator(run, heap, name, scenario):
    allocator = host_allocator(name) or pytest.skip(f"{name} is not installed")
    bare, watched = run(heap, scenario, LD_PRELOAD=allocator), run(heap, scenario, LD_PRELOAD=f"{allocator}:{run.shim}")
    assert (watched.status, watched.stdout) == (0, bare.stdout)


@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14t"])
def test_python_does_not_warn_of_a_fork_with_threads_and_is_watched_after_it(run, version):
    with started(run, python(version), "-Walways", STEADY, "forks") as job:
        job.ready()
        [state], forked = states(run), time.time()
        job.until(lambda: state.stat().st_mtime > forked)
    assert job.stderr == ""


@pytest.mark.parametrize("options", ["3.9", "3.12", "3.13", "3.14", "3.12 -Xdev", "3.12 -Xtracemalloc"])
@pytest.mark.wide_after(1)
def test_pythons_own_tools_work_beside_the_wrapped_allocator(run, options):
    version, *options = options.split()
    assert run.unchanged(python(version), *options, STEADY, "traces").is_silent()


@pytest.mark.parametrize("version", ["3.9", "3.14"])
def test_a_sampled_object_keeps_its_content_its_alignment_and_pythons_count(run, version):
    job = run(python(version), STEADY, "uses_small_blocks")
    assert job.status == 0 and job.is_silent(), job.stderr
    # Hundreds of the blocks are sampled. Python's caches move the count by a few, with or without the shim.
    assert abs(int(job.stdout)) < 30


@pytest.mark.parametrize("place", ["sample", "watcher"])
def test_a_panic_prints_one_line_and_leaves_nothing(run, heap, place):
    result = run.unchanged(heap, "odd_calls", WHYOOM_FAULT=place)
    [line] = result.stderr.splitlines()
    assert "no longer watched" in line and not result.files() and not states(run)


def test_a_folder_that_cannot_be_written_costs_a_healthy_job_nothing(run, heap):
    assert run.unchanged(heap, "odd_calls", WHYOOM_DIR="/proc/nowhere").is_silent()


def test_memory_and_disk_stay_small_with_a_stack_for_every_block(run, heap):
    with started(run, heap, "many_stacks", LD_PRELOAD="") as job:
        bare = resident(job.ready().process.pid)
    with started(run, heap, "many_stacks") as job:
        assert resident(job.ready().process.pid) < bare + 32 * MIB
        assert 0 < sum(map(os.path.getsize, states(run))) < 16 * MIB
