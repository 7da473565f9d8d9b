"""States are kept outside the job's tree, and are found from inside it."""

import json
import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import pytest
from dev.packages import python, pytorch
from harness import CLI, PROGRAMS, private
from jobs import LEAKS, STEADY, marked, shown, started, states, unshared, verdict

LEAK = ("host-leak", marked(LEAKS, "buffers"))


def killed(run, **variables):
    with started(run, python("3.12"), LEAKS, "buffers", **variables) as job:
        os.killpg(job.grown_to(200).process.pid, signal.SIGKILL)
        job.process.wait()
    (run.folder / "stderr").unlink()


def test_a_killed_job_leaves_its_folder_empty_and_is_found_from_it_and_from_above_but_not_from_beside(run):
    killed(run)
    assert list(run.folder.iterdir()) == [] and stat.S_IMODE(private(run.folder).stat().st_mode) & 0o777 == 0o700
    assert [verdict(report) for report in shown(run)] == [LEAK]
    (run.folder / "other").mkdir()
    found = {
        path: "host-leak" in run.bare(CLI, "report", path).stdout for path in [".", "other", "other/whyoom-reports"]
    }
    assert found == {".": True, "other": False, "other/whyoom-reports": False}


def test_it_is_found_after_its_folder_is_renamed(run):
    (run.folder / "before").mkdir()
    script = f"cd before && exec {python('3.12')} {LEAKS} buffers"
    with started(run, "sh", "-c", script) as job:
        job.grown_to(200).process.kill()
        job.process.wait()
    (run.folder / "before").rename(run.folder / "after")
    assert "host-leak" in run.bare("sh", "-c", f"cd after && exec {CLI} report").stdout


def test_a_job_that_runs_in_the_home_keeps_its_state_elsewhere(run):
    script = "import glob, os, time; x = b'x' * (64 << 20)\n"
    script += "while not glob.glob('/var/tmp/whyoom-0/*.state'): time.sleep(0.01)\nprint(os.listdir())"
    start = unshared(setup="mount -t tmpfs none /var/tmp")
    result = run(*start, python("3.12"), "-c", script, HOME=run.folder, XDG_STATE_HOME="")
    assert (result.stdout, list(run.folder.iterdir())) == ("[]\n", [])


def test_stale_states_are_cleared_and_recent_ones_stay(run):
    private(run.folder).mkdir(parents=True)
    for name in ["old.state", "new.state"]:
        (private(run.folder) / name).touch()
    os.utime(private(run.folder) / "old.state", (0, 0))
    assert [path.name for path in run(python("3.12"), STEADY, "ends", "return").private_files()] == ["new.state"]


@pytest.mark.parametrize("ending", ["-KILL", "-TERM"])
@pytest.mark.wide_after(1)
def test_a_leaking_worker_that_the_jobs_own_watchdog_ends_keeps_its_evidence(run, ending):
    wait = 'while [ $(cut -d" " -f2 /proc/$!/statm) -lt 60000 ]; do sleep 0.05; done'
    result = run("bash", "-c", f"{python('3.12')} {LEAKS} buffers & {wait}; kill {ending} $!; wait; exit 0")
    assert (result.status, list(run.folder.iterdir())) == (0, [])
    assert [verdict(report) for report in shown(run)] == [LEAK]


@pytest.mark.wide
def test_reports_that_their_folder_will_not_take_are_kept_and_only_the_first_goes_to_stderr(run):
    (run.folder / "whyoom-reports").write_text("a file is in the way")
    result = run(pytorch(), PROGRAMS / "pytorch/vast.py", "many_sizes", "3", WHYOOM_DIR="whyoom-reports/x")
    assert result.stderr.count("== The failed request ==") == 1 and "The full report is above" in result.stderr
    assert len(json.loads(run.bare(CLI, "report", "whyoom-reports/x", "-f", "json").stdout)) == 4


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_two_users_in_one_folder_each_find_their_own_evidence(run, heap):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        (top / "job").mkdir()
        (top / "job").chmod(0o1777)
        cli, shim, program = (shutil.copy(path, top) for path in [CLI, run.shim, heap])

        def as_user(user, *command):
            home = top / str(user)
            home.mkdir(exist_ok=True)
            os.chown(home, user, user)
            start = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "env", "-C", top / "job"]
            return run.bare(*start, *command, HOME=home, XDG_STATE_HOME="")

        for user in [4321, 4322]:
            ended = as_user(user, "sh", "-c", f"LD_PRELOAD={shim} {program} dies_of_new")
            assert "out of host memory" in ended.stderr
        for user in [4321, 4322]:
            result = as_user(user, cli, "report", "--format", "summary")
            assert (result.status, result.stdout.count("out of host memory")) == (0, 1), result.stderr


def test_a_chosen_folder_has_the_state_itself(run):
    killed(run, WHYOOM_DIR="whyoom-reports")
    assert len(list(run.folder.glob("whyoom-reports/*.state"))) == 1 and not states(run)
