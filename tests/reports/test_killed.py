"""What is left after SIGKILL, and that nothing is left otherwise."""

import json
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from dev.packages import python, pytorch
from harness import CLI, FIXTURES, MIB, pool
from jobs import LEAKS, STEADY, children, command_of, marked, resident, shown, started, states, unshared, verdict


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.wide_after(2)
def test_a_kill_at_a_random_moment_leaves_a_fresh_report(run, heap, seed):
    with started(run, heap, "forever") as job:
        job.until(lambda: states(run))
        time.sleep(random.Random(seed).uniform(0.3, 2))
        size, now = resident(job.process.pid), time.time()
        report = job.kill()
    assert (report["trigger"], verdict(report)) == ("killed", ("host-leak", marked("host/heap.cpp", "large")))
    assert report["host"]["resident_bytes"] > 0.9 * size or now - report["unix_time_ms"] / 1000 < 1


def test_the_state_is_whole_at_every_moment(run, heap):
    with started(run, heap, "forever") as job:
        [state] = job.until(lambda: states(run))
        sizes = set()
        while len(sizes) < 30:
            sizes.add(json.loads(state.read_text())["sketch"]["report"]["host"]["resident_bytes"])
        job.kill()
    Path(f"{state}.part").write_text(state.read_text()[:100])
    assert [report["trigger"] for report in shown(run)] == ["killed"]


@pytest.mark.wide
def test_the_report_has_the_gpu_too(run):
    with started(run, pytorch(), LEAKS, "beside_a_gpu") as job:
        report = job.grown_to(600).kill()
    assert verdict(report) == ("host-leak", marked(LEAKS, "buffers"))
    assert (pool(report, "pytorch")["in_use_bytes"], pool(report, "pytorch")["reserved_bytes"]) == (100 * MIB,) * 2
    [site] = [site for site in report["sites"] if site["device"] == 0]
    assert (site["bytes"], site["location"]["line"]) == (100 * MIB, marked(LEAKS, "on the device"))
    text = run.bare(CLI, "report").stdout
    assert "ended abruptly" in text and "100.00MiB on GPU 0" in text and "OOM killer" not in text


def test_a_job_that_is_running_or_stopped_is_shown_as_running(run):
    with started(run, python("3.12"), STEADY, "waits") as job:
        job.ready()
        assert "still running" in run.bare(CLI, "report").stdout
        job.process.send_signal(signal.SIGSTOP)
        os.utime(*states(run), (0, 0))
        assert [report["trigger"] for report in shown(run)] == ["running"]
        assert job.kill()["trigger"] == "killed"


def test_a_running_job_is_shown_by_its_gpu_first_and_a_killed_one_by_its_host(run):
    script = """import ctypes, time
ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 300 << 20)
time.sleep(60)"""

    def screen():
        return run.bare(CLI, "report", "--format", "summary").stdout

    with started(run, python("3.12"), "-c", script) as job:
        running = job.until(lambda: "300.00MiB" in (text := screen()) and text)
        job.kill()
    assert re.match(r"whyoom: the job is still running .*: 300.00MiB in use on GPU 0 and .* resident", running)
    assert re.search(r"\nGPU 0(.*\n)+Host, (.*\n)+ +live +count  site\n 300.00MiB +1  <string>:2", running)
    assert "unattributed" not in running and "In use elsewhere: 300.00MiB on GPU 0" in screen()


def test_a_job_that_is_still_giving_back_its_memory_is_not(run):
    script = "import time; kept = b'x' * (2 << 30); print('ready', flush=True); time.sleep(60)"
    with started(run, python("3.12"), "-c", script) as job:
        job.ready().until(lambda: states(run))
        job.process.kill()
        assert shown(run)[-1]["trigger"] == "killed"


def test_a_container_that_is_killed_and_restarted_keeps_both_states(run):
    container = unshared("--pid", "--fork", "--mount-proc")
    for count in [1, 2]:
        with started(run, *container, python("3.12"), LEAKS, "buffers") as job:
            job.until(lambda: len(states(run)) == count)  # noqa: B023
            assert [report["trigger"] for report in shown(run)][-1] == "running"
            job.kill()
    assert [report["process"]["pid"] for report in shown(run)] == [1, 1]


@pytest.mark.parametrize(("age", "trigger"), [(0, "running"), (3600, "killed")])
def test_a_stored_state_from_another_machine_is_judged_by_its_age(run, age, trigger):
    state = shutil.copy(FIXTURES / "schema-1.state", run.folder)
    os.utime(state, (time.time() - age,) * 2)
    [report] = json.loads(run.bare(CLI, "report", state, "--format", "json").stdout)
    assert (report["trigger"], verdict(report)[0]) == (trigger, "host-leak")
    assert "kept.append" in report["findings"][0]["location"]["source"] and "cannot be looked up" in report["notes"][0]


@pytest.mark.parametrize("damage", [lambda text: text[:900], lambda text: text.replace('"stack":0', '"stack":999')])
def test_a_damaged_state_is_named(run, damage):
    (run.folder / "job.state").write_text(damage((FIXTURES / "schema-1.state").read_text()))
    result = run.bare(CLI, "report", ".")
    assert result.status == 1 and "job.state" in result.stderr and "damaged" in result.stderr


@pytest.mark.parametrize(
    ("how", "status"), [("return", 0), ("error", 3), ("_exit", 0), ("exec", 0), ("interrupt", -signal.SIGINT)]
)
@pytest.mark.parametrize("settings", [{}, {"WHYOOM_DIR": "out/of/here"}], ids=["private", "chosen"])
def test_a_process_that_ends_by_itself_leaves_nothing(run, how, status, settings):
    result = run(python("3.12"), STEADY, "ends", how, **settings)
    assert (result.status, list(run.folder.iterdir()), result.private_files()) == (status, [], [])


def test_nor_do_workers_however_the_job_ends_them(run):
    result = run(python("3.12"), STEADY, "ends_its_workers")
    assert result.status == 0 and result.is_silent(), result.stderr


def test_a_folder_that_was_there_stays(run):
    (run.folder / "whyoom-reports").mkdir()
    assert run(python("3.12"), STEADY, "ends", "return", WHYOOM_DIR="whyoom-reports").files() == []
    assert (run.folder / "whyoom-reports").is_dir()


def with_cgroup(run):
    """The start of a command that sees a copy of a container's cgroup v2 files, and that copy."""
    tree = Path(shutil.copytree(FIXTURES / "cgroups/docker-v2", run.folder / "tree"))
    setup = f"mount --bind {tree}/sys/fs/cgroup /sys/fs/cgroup && mount --bind {tree}/proc/self/cgroup /proc/$$/cgroup"
    return unshared(setup=f"{setup} && mount --bind {tree}/proc/self/mountinfo /proc/$$/mountinfo"), tree


@pytest.mark.parametrize(("kills", "words"), [(2, "ended abruptly, by SIGKILL"), (3, "OOM killer ended the job")])
@pytest.mark.wide_after(1)
def test_run_prints_the_report_and_blames_the_oom_killer_only_on_the_cgroups_word(run, kills, words):
    start, tree = with_cgroup(run)
    with_own_files = f"mount --bind {tree}/proc/self/cgroup /proc/$$/cgroup"
    inner = f'{with_own_files} && mount --bind {tree}/proc/self/mountinfo /proc/$$/mountinfo && exec "$@"'
    command = [CLI, "run", "sh", "-c", inner, "sh", python("3.12"), LEAKS, "buffers"]
    with started(run, *start, *command, LD_PRELOAD="") as job:
        job.until(lambda: states(run))
        child = command_of(job.process.pid)
        job.until(lambda: resident(child) > 150 * MIB)
        os.kill(child, signal.SIGSTOP)
        (tree / "sys/fs/cgroup/memory.events").write_text(f"oom_kill {kills}\n")
        os.kill(child, signal.SIGKILL)
        assert job.process.wait(60) == -signal.SIGKILL
    [report] = shown(run)
    assert words in job.stderr and "kept.append" in job.stderr and job.stderr.count("\n") <= 40
    assert report["host"]["limit"] == {"source": "cgroup", "bytes": 2048 * MIB, "used_bytes": 1000 * MIB, "cgroup": "/"}
    assert [path.name.split("-", 2)[2] for path in sorted(run.folder.glob("whyoom-reports/*"))] == [
        "001-killed.json",
        "001-killed.log",
    ]


def test_run_reports_a_kill_behind_a_shell_and_not_another_jobs(run):
    with started(run, python("3.12"), STEADY, "waits") as other:
        stranger = other.ready().kill()["process"]["pid"]
    script = f"{python('3.12')} {STEADY} waits; exit $?"
    with started(run, CLI, "run", "sh", "-c", script, LD_PRELOAD="") as job:
        [trainer] = children(command_of(job.ready().process.pid))
        os.kill(trainer, signal.SIGKILL)
        assert job.process.wait(60) == 137
    assert f"ended abruptly (pid {trainer})" in job.stderr and f"pid {stranger}" not in job.stderr


def test_run_leaves_nothing_of_a_job_that_was_told_to_stop(run):
    with started(run, CLI, "run", python("3.12"), STEADY, "waits", LD_PRELOAD="") as job:
        job.ready().process.terminate()
        assert job.process.wait(60) == -signal.SIGTERM
    assert job.stderr == "" and not (run.folder / "whyoom-reports").exists()


def test_the_job_dies_with_run(run):
    with started(run, CLI, "run", python("3.12"), STEADY, "waits", LD_PRELOAD="") as job:
        job.ready().process.kill()
        assert job.process.stdout.read() == ""


@pytest.mark.parametrize(
    ("flags", "why"), [([], "it was small"), (["--host", "off"], "is off"), (["--dir", "/proc/x"], "cannot be written")]
)
def test_run_says_why_a_killed_job_has_no_report(run, flags, why):
    result = run.bare(CLI, "run", *flags, "sh", "-c", "kill -KILL $$")
    assert why in result.stderr and list(run.folder.iterdir()) == []
