"""At default settings, jobs that a watcher's threads, handlers and memory could break run as they do unwatched."""

import os
import signal
import subprocess

import pytest
from dev.packages import python
from harness import CLI, MIB, Runner
from jobs import children, started, states, unshared


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("hazards"), None).compile("host/hazards.c", "-pthread")


@pytest.mark.parametrize("sanitizer", ["address", "thread", "leak"])
def test_a_program_with_a_sanitizer(run, sanitizer):
    source = "#include <stdlib.h>\nint main() { for (int i = 0; i < 9; i++) free(calloc(1, 9 << 20)); }"
    subprocess.run(["gcc", f"-fsanitize={sanitizer}", "-xc", "-", "-o", run.folder / "job"], input=source, text=True)
    # Some sanitizers cannot lay out their memory where the kernel randomises it widely.
    result = run.unchanged("setarch", "-R", "./job")
    assert (result.stderr, result.is_silent()) == ("", True)


def test_unshare_and_setns(run, job):
    unshared()
    result = run.unchanged(job, "namespaces")
    assert result.stdout == "0\n0\n" and result.is_silent()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_setuid_leaves_nothing(run, job):
    assert run.unchanged(job, "changes_its_user").is_silent()


def test_watching_takes_at_most_16_mib_of_address_space(run, job):
    assert 0 < int(run(job, "address_space").stdout) - int(run.bare(job, "address_space").stdout) <= 16 * MIB


def test_growth_inside_dl_iterate_phdr_beside_a_dlopen(each_build, job):
    assert each_build.unchanged(job, "allocates_in_a_listing").is_silent()


def test_a_fork_does_not_wait_for_a_disk_that_has_stopped(run, job):
    disk = run.compile("host/stalled_disk.c", name="disk.so")
    assert run(job, "forks", LD_PRELOAD=f"{run.shim} {disk}").stdout == "forked\n"


def test_the_job_sees_the_default_actions_of_its_signals(each_build, job):
    assert each_build.unchanged(job, "asks_for_its_handlers").stdout == "1 1 1\n"


@pytest.mark.parametrize("start", [[], [CLI, "run"]], ids=["preload", "run"])
@pytest.mark.parametrize(
    ("how", "ending"),
    [
        ("segfaults", signal.SIGSEGV),
        ("aborts", signal.SIGABRT),
        ("segfaults_through_a_handler", signal.SIGSEGV),
        ("writes_to_a_closed_pipe", signal.SIGPIPE),
    ],
)
@pytest.mark.wide_after(2)
def test_a_crash_far_from_any_limit_has_no_memory_cause(run, job, start, how, ending):
    result = (run.bare if start else run)(*start, job, how)
    assert result.status == -ending and result.is_silent(), result.stderr


def test_one_near_the_limit_keeps_its_evidence(run, job):
    result = run.bare(CLI, "run", "--host-limit", "230MiB", job, "segfaults")
    assert result.status == -signal.SIGSEGV and result.report("killed")["findings"][0]["cause"] == "host-leak"


@pytest.mark.parametrize("to", ["run alone", "the group", "each process"])
def test_a_signal_reaches_the_command_once(run, job, to):
    with started(run, CLI, "run", job, "counts_signals", LD_PRELOAD="") as watched:
        runner = watched.ready().process.pid
        for pid in {"run alone": [runner], "the group": [-runner], "each process": [*children(runner), runner]}[to]:
            os.kill(pid, signal.SIGRTMIN + 1)
        # The lower number is taken first, so this one comes last.
        os.kill(runner, signal.SIGRTMIN + 2)
        assert watched.process.stdout.read() == "1\n"


def test_a_helper_that_its_script_ends_leaves_nothing(run):
    helper = f"{python('3.12')} -c 'import time; x = bytes(range(256)) * 400000; time.sleep(60)'"
    result = run(
        "bash", "-c", f"{helper} & until ls $XDG_STATE_HOME/whyoom/*.state; do sleep 0.05; done; kill $!; wait"
    )
    assert result.status == 0 and result.is_silent() and not states(run)
