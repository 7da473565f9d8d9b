"""`whyoom run` and `whyoom report`."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from harness import CLI, FIXTURES


@pytest.fixture
def failed(run):
    return run.bare(CLI, "run", "--at-exit", "--", run.program("triggers.c"), "fail_once")


def test_run_watches_the_command_with_the_flags(failed):
    assert [report["trigger"] for report in failed.reports()] == ["oom", "exit"]


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", -signal.SIGKILL)])
def test_run_ends_as_the_command_does(run, script, status):
    assert run.bare(CLI, "run", "sh", "-c", script).status == status


def test_run_passes_on_signals():
    script = "trap 'exit 5' TERM; echo ready; while :; do sleep 0.1; done"
    with subprocess.Popen([CLI, "run", "--", "sh", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(timeout=60) == 5


def test_run_keeps_a_preload_that_is_there_and_adds_its_own_once(run):
    result = run.bare(CLI, "run", "--", CLI, "run", "--", "printenv", "LD_PRELOAD", LD_PRELOAD="libm.so.6")
    assert result.stdout == f"libm.so.6:{run.shim.resolve()}\n"


def test_run_works_from_a_folder_with_a_space_in_its_name(run):
    folder = run.folder / "my tools"
    folder.mkdir()
    command = shutil.copy(CLI, folder)
    missing = run.bare(command, "run", "true")
    assert missing.status == 125 and "libwhyoom.so is missing" in missing.stderr
    shutil.copy(run.shim, folder)
    assert run.bare(command, "run", run.program("triggers.c"), "fail_once").report("oom")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--growth", "lots", "--", "true"], 2, '--growth "lots": expected a size'),
        (["--", "no-such-command"], 127, "cannot run no-such-command"),
        (["--", "/etc/passwd"], 126, "Permission denied"),
        ([], 2, "<COMMAND>"),
    ],
)
def test_run_says_why_it_cannot(run, arguments, status, words):
    result = run.bare(CLI, "run", *arguments)
    assert result.status == status and words in result.stderr


@pytest.mark.parametrize("suffix", ["json", "log"])
def test_report_draws_the_log_again(run, failed, suffix):
    assert run.bare(CLI, "report", *failed.files(f"*-oom.{suffix}")).stdout == failed.files("*-oom.log")[0].read_text()


def test_report_prints_a_folder_as_an_array_that_it_can_read_back(run, failed):
    printed = run.bare(CLI, "report", ".", "--format", "json").stdout
    assert json.loads(printed) == failed.reports()
    (run.folder / "all").write_text("\ufeff" + json.dumps(json.loads(printed), indent=2), newline="\r\n")
    assert run.bare(CLI, "report", "all", "--format", "json").stdout == printed


def changed(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "empty"),
        (lambda text: "step,loss\n1,0.5\n", "not a whyoom report"),
        (lambda text: '{"name": "config"}', "not a whyoom report"),
        (lambda text: "[" * 100_000, "not a whyoom report"),
        (changed(schema=2), "schema 2"),
        (changed(stacks=[]), "damaged"),
        (changed(frames=[]), "damaged"),
        (changed(devices=None), "damaged"),
    ],
)
def test_report_names_a_bad_file_and_shows_the_rest(run, failed, damage, cause):
    [bad] = failed.files("*-oom.json")
    bad.write_text(damage(bad.read_text()))
    alone, among = run.bare(CLI, "report", bad), run.bare(CLI, "report")
    assert (alone.status, alone.stdout, among.status) == (1, "", 1)
    assert bad.name in alone.stderr and cause in alone.stderr
    assert bad.name in among.stderr and "memory at exit" in among.stdout


def test_report_tells_a_missing_path_from_an_empty_folder(run):
    missing, empty = run.bare(CLI, "report", "nowhere"), run.bare(CLI, "report", ".", "--format", "json")
    assert missing.status == 1 and "nowhere: No such file" in missing.stderr
    assert (empty.status, empty.stdout) == (0, "[]\n") and "no reports" in empty.stderr


def test_report_ends_quietly_on_a_closed_pipe(failed):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([CLI, "report"], cwd=failed.folder, stdout=writing, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def is_kept(stored, opened):
    if isinstance(stored, dict):
        return all(is_kept(value, opened[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(opened) and all(map(is_kept, stored, opened))
    return stored == opened


def test_a_stored_report_of_schema_1_opens_whole(run):
    stored = FIXTURES / "schema-1.json"
    [opened] = json.loads(run.bare(CLI, "report", stored, "--format", "json").stdout)
    assert is_kept(json.loads(stored.read_text()), opened)
    assert "2 Chunks of size 41943040 totalling 80.00MiB" in run.bare(CLI, "report", stored).stdout
