"""`whyoom check`. The sizes and lines that are expected are those in the programs' own text."""

import json
import os
import re
import subprocess

import pytest
from conftest import runner
from dev.device import device
from dev.packages import pytorch
from harness import CLI, MIB, PROGRAMS, line_of

PASSED, OVER, USAGE, FAILED, NOT_MEASURED = range(5)
NATIVE, TRAINER = "budget/native.c", "budget/trainer.py"


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return runner(tmp_path_factory.mktemp("budget"), "release").program(NATIVE)


def check(run, flags, *command, **variables):
    return run.bare(CLI, "check", *flags.split(), "--", *command, **variables)


def script(run, flags, text, native, **variables):
    """`job` is the native program."""
    return check(run, flags, "sh", "-c", text.replace("job", '"$0"'), native, **variables)


def at(name):
    return f"native.c:{line_of(NATIVE, f'// {name}')} "


def exits(result):
    return [json.loads(path.read_text()) for path in result.files("check-*/*-exit.json")]


def test_a_loop_with_warm_up_passes_and_its_peak_is_pytorchs_own(run):
    result = check(run, "--max-peak 20GiB --max-growth 0 --keep", pytorch(), PROGRAMS / TRAINER)
    assert result.status == PASSED, result.stderr
    [[gpu]] = [report["devices"] for report in exits(result)]
    outside = sum(pool["max_in_use_bytes"] for pool in gpu["pools"] if pool["name"] == "unpooled")
    assert gpu["peak_in_use_bytes"] == int(result.stdout) + outside
    assert f"peak of {gpu['peak_in_use_bytes'] / MIB:.2f}MiB is within" in result.stderr


def test_a_slow_leak_fails_with_its_line_and_its_holder(run):
    result = check(run, "--max-peak 20GiB --max-growth 1MiB", pytorch(), PROGRAMS / TRAINER, "leaks")
    assert result.status == OVER, result.stderr
    [[pile]] = [it["piles"] for report in exits(result) for it in report["loops"]]
    assert (pile["bytes"], pile["location"]["line"]) == (199 * 8192, line_of(TRAINER, "# leak"))
    assert f"trainer.py:{pile['location']['line']} in train" in result.stderr
    assert "held by  history in train()" in result.stderr


def test_a_job_at_its_budget_passes_and_leaves_nothing(run, native):
    result = script(run, "--max-peak 110MiB --max-growth 0 --dir deep/er", "echo mine; job spike", native)
    assert (result.status, result.stdout, list(run.folder.iterdir())) == (PASSED, "mine\n", [])


@pytest.mark.parametrize("budget", [str(110 * MIB - 1), "100m", "0.1GB", "10%"])
def test_a_brief_peak_fails_with_the_site_that_broke_the_budget(run, native, budget):
    result = check(run, f"--max-peak {budget}", native, "spike")
    assert result.status == OVER and "peak of 110.00MiB" in result.stderr
    assert f"30.00MiB taken at {at('scratch')}" in result.stderr
    assert re.search(rf"80.00MiB +1  {at('weights')}", result.stderr)
    assert result.stderr.endswith(f"Reports: {result.files()[0]}\n")


def test_every_device_is_held_to_the_budget(run, native):
    result = check(run, "--max-peak 100MiB", native, "second_device", SIM_DEVICES=2)
    assert result.status == OVER and "on GPU 1" in result.stderr and at("scratch") in result.stderr


def test_a_leak_that_is_seldom_fed_and_freed_at_the_end_is_growth(run, native):
    """It keeps five regions, of which four have survived to a later visit."""
    assert check(run, "--max-growth 8MiB", native, "seldom").status == PASSED
    result = check(run, "--max-growth 7MiB", native, "seldom")
    assert result.status == OVER and re.search(rf"8.00MiB +4  {at('kept')}", result.stderr)


@pytest.mark.parametrize("scenario", ["cache", "epochs"])
def test_a_pile_that_levels_off_early_or_is_given_back_each_time_is_no_growth(run, native, scenario):
    result = check(run, "--max-growth 0", native, scenario)
    assert result.status == PASSED, result.stderr


@pytest.mark.parametrize(
    ("scenario", "words"),
    [("fails", "ended with status 7"), ("oom", "GPU 0 is out of memory"), ("killed", "ended by SIGKILL")],
)
def test_a_command_that_fails_has_its_own_status_whatever_the_budget(run, native, scenario, words):
    result = check(run, "--max-peak 100MiB", native, scenario)
    assert result.status == FAILED and words in result.stderr


def test_a_command_that_is_missing_has_failed(run):
    result = check(run, "--max-peak 1GiB", "./absent")
    assert (result.status, list(run.folder.iterdir())) == (FAILED, []) and "cannot run ./absent" in result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("true", "no process was seen"),
        ("job only_managed", "no process was seen"),
        ("env -u LD_PRELOAD job spike", "dropped LD_PRELOAD"),
        ("job steady; job hard_exit", "left no report"),
        ("job steady; job terminated; true", "left no report"),
        ("job steady; RANK=1 job killed; true", "rank 1 (pid"),
        ("job becomes_another", "left no report"),
        ("job steady; WHYOOM_AT_EXIT=0 job spike", "left no report"),
        ("job steady; WHYOOM_FAULT=ledger job spike", "left no report"),
        ("export WORLD_SIZE=2; RANK=0 job steady; RANK=1 LD_PRELOAD= job spike", "1 of the job's 2 ranks"),
        ("RANK=0 job steady; RANK=2 job steady", "2 of the job's 3 ranks"),
        ('job steady; echo { > "$WHYOOM_DIR/cut-1-001-exit.json"', "cut-1-001-exit.json"),
        ('job spike; rm -r "$WHYOOM_DIR"; job steady', "is lost"),
    ],
)
def test_a_job_with_a_part_that_was_not_measured_does_not_pass(run, native, text, words):
    result = script(run, "--max-peak 100MiB", text, native)
    assert result.status == NOT_MEASURED and words in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("job brief", NOT_MEASURED),
        ("RANK=0 job steady; RANK=1 job brief", NOT_MEASURED),
        ("job steady; job brief", PASSED),
    ],
)
def test_growth_needs_a_loop_in_the_job_and_in_each_rank(run, native, text, status):
    result = script(run, "--max-growth 1MiB", text, native)
    assert result.status == status and ("had 3 steps" in result.stderr) == (status != PASSED)
    assert script(run, "--max-peak 1MiB", text, native).status == PASSED


def test_growth_inside_a_pool_that_cannot_be_seen_into_is_not_measured(run):
    library = run.compile("unknown_pytorch.c", device() / "libcudart.so.13", name="libc10_cuda.so")
    result = check(run, "--max-growth 1GiB", run.compile("loader/host.c"), "open", library, "call", "fill")
    assert result.status == NOT_MEASURED and "growth cannot be seen" in result.stderr


def test_one_rank_over_the_budget_fails_the_job(run, native):
    text = "export WORLD_SIZE=3; RANK=0 job steady & RANK=1 job spike & RANK=2 job steady & wait"
    assert "with 3 processes measured" in script(run, "--max-peak 110MiB", text, native).stderr
    result = script(run, "--max-peak 100MiB", text, native)
    assert result.status == OVER and re.findall(r"over the budget of .* (rank \d)", result.stderr) == ["rank 1"]


def test_the_count_of_processes_is_the_users_or_that_of_this_node(run, native):
    one_of_two = "WORLD_SIZE=2 RANK=0 job steady"
    assert script(run, "--max-peak 1GiB --processes 1", one_of_two, native).status == PASSED
    assert script(run, "--max-peak 1GiB", one_of_two, native, LOCAL_WORLD_SIZE=1).status == PASSED
    assert script(run, "--max-peak 1GiB", one_of_two, native, SLURM_PROCID=0, SLURM_STEP_NUM_TASKS=2).status == PASSED
    # A batch script has a rank too, and is no task of a step.
    assert script(run, "--max-peak 1GiB", one_of_two, native, SLURM_PROCID=0).status == NOT_MEASURED
    assert script(run, "--max-peak 1GiB --processes 2", "job steady", native).status == NOT_MEASURED


def test_old_reports_neither_fail_a_job_nor_pass_one_and_they_stay(run, native):
    run(native, "spike", WHYOOM_AT_EXIT=1)
    assert check(run, "--max-peak 100MiB", native, "spike").status == OVER
    old = sorted(run.folder.rglob("*"))
    assert check(run, "--max-peak 100MiB", native, "steady").status == PASSED
    assert check(run, "--max-peak 1GiB", "true").status == NOT_MEASURED
    assert sorted(run.folder.rglob("*")) == old


def test_the_users_settings_do_not_weaken_the_gate(run, native):
    settings = {"WHYOOM_AT_EXIT": 0, "WHYOOM_WATERMARK": "2MiB", "WHYOOM_MAX_REPORTS": 1, "WHYOOM_HOST": 0}
    result = check(run, "--max-peak 100MiB", native, "spike", **settings)
    assert result.status == OVER and f"taken at {at('scratch')}" in result.stderr


def test_a_folder_that_cannot_be_made_stops_the_job_before_it_runs(run):
    (run.folder / "file").touch()
    result = check(run, "--max-peak 1GiB --dir file/reports", "echo", "ran")
    assert (result.status, result.stdout) == (NOT_MEASURED, "") and "file/reports cannot be written" in result.stderr


@pytest.mark.parametrize("flags", ["", "--max-peak off", "--max-peak 0.9", "--max-growth lots", "--max-peak="])
def test_a_missing_or_doubtful_budget_is_a_usage_error(run, flags):
    result = check(run, flags, "echo", "ran")
    assert (result.status, result.stdout) == (USAGE, "") and "--max-" in result.stderr


def test_the_status_stands_when_nobody_reads_the_output(run, native):
    reader, writer = os.pipe()
    os.close(reader)
    command = [CLI, "check", "--max-peak", "100MiB", "--", native, "spike"]
    status = subprocess.run(command, **run.options({}), stdout=writer, stderr=writer, timeout=60).returncode
    os.close(writer)
    assert status == OVER
