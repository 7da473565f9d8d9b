"""The corpus: for each program the cause, the line and the holder, and silence once the advice is followed."""

import subprocess
import sys

import pytest
from cases import EXPANDABLE
from cases import PYTORCH_AND_NATIVE as CORPUS
from corpus import Case, check, command, one_of_each
from dev.packages import PYTORCHES, pytorch
from harness import ALLOCATORS, MIB, PROGRAMS, usually

BY_NAME = {case.name: case for case in CORPUS}
USUAL = one_of_each([it for it in CORPUS if it.file != "trainers.py"], lambda it: (it.file, it.cause, it.warns))
SETUPS = [*(("2.16", name) for name in ALLOCATORS), ("2.2", ALLOCATORS[0])]


@pytest.mark.parametrize("case", usually(USUAL, CORPUS), ids=str)
def test_the_first_finding_names_the_cause_the_line_and_the_holder(run, case):
    check(run(*command(run, case), **case.settings), case)


@pytest.mark.parametrize("case", usually(one_of_each(CORPUS, lambda it: it.cause), CORPUS), ids=str)
@pytest.mark.wide_after(2)
def test_the_advice_cures_it(run, case):
    result = run(*command(run, case), "fixed", **case.fixed_settings)
    assert result.status == 0, result.stderr
    if case.name == "retry_inside_except":
        assert [report["request"]["outcome"] for report in result.reports()] == ["caught"]
    else:
        assert result.is_silent(), result.stderr


@pytest.mark.parametrize(("release", "allocator"), usually(SETUPS[1:2], SETUPS[1:]))
@pytest.mark.parametrize(
    "name",
    usually(
        ["recurrent_state"],
        ["recurrent_state", "custom_function", "validation_in_training", "growing_concatenation", "wide_lookup"],
    ),
)
@pytest.mark.wide_after(1)
def test_other_releases_and_allocators_give_the_same_answer(run, name, release, allocator):
    check(run(*command(run, BY_NAME[name], release), PYTORCH_CUDA_ALLOC_CONF=allocator), BY_NAME[name])


@pytest.mark.parametrize("name", ["modest_training", "modest_solver"])
@pytest.mark.wide_after(1)
def test_a_rank_of_the_same_job_is_on_the_wrong_device_and_any_other_is_a_stranger(run, name):
    job = {"MASTER_PORT": "29500", "RANK": "3"}
    with subprocess.Popen([sys.executable, "-c", "input()"], env=job, stdin=subprocess.PIPE) as other:
        for port, cause in [(29500, "wrong-device"), (29501, "other-process")]:
            settings = {"SIM_OTHER_MIB": 750, "SIM_OTHER_PID": other.pid, "RANK": 0, "MASTER_PORT": port}
            result = run(*command(run, BY_NAME[name]), **settings)
            finding = max(result.reports(), key=lambda report: report["unix_time_ms"])["findings"][0]
            assert (finding["cause"], finding["bytes"]) == (cause, 750 * MIB)
            assert f"pid {other.pid}" in finding["evidence"] and ("rank 3" in finding["evidence"]) == (port == 29500)
        other.communicate(b"\n")


@pytest.mark.parametrize("mode", ["host-pids", "empty", "no-bytes"])
def test_in_a_container_another_process_is_only_likely(run, mode):
    result = run(*command(run, BY_NAME["modest_solver"]), SIM_OTHER_MIB=750, SIM_NVML=mode)
    finding = result.report("oom")["findings"][0]
    assert (finding["cause"], finding["confidence"]) == ("other-process", "likely")


@pytest.mark.parametrize(
    ("name", "bytes_per_step", "step_kind"),
    [
        ("slow_leak", 128 * 96 * 4, "backward"),
        ("summed_penalty", 1024 * (256 + 1024) * 4, "backward"),
        ("nothing_made_outside_the_model", 512 * 1024 * 4, "site"),
        ("validation_in_training", 1024 * (128 + 1024 + 1024) * 4, "site"),
        ("async_scratch", 2 * MIB, "site"),
    ],
)
@pytest.mark.wide_after(1)
def test_the_first_warning_has_the_rate_and_foresees_the_end(run, name, bytes_per_step, step_kind):
    result = run(*command(run, BY_NAME[name]))
    warned, failed = (result.reports(trigger)[0]["findings"][0]["rise"] for trigger in ["growth", "oom"])
    assert (warned["bytes_per_step"], warned["step_kind"]) == (pytest.approx(bytes_per_step, rel=0.02), step_kind)
    assert warned["steps"] < failed["steps"] / 2 and failed["steps_left"] is None
    assert warned["steps"] + warned["steps_left"] == pytest.approx(failed["steps"], rel=0.1)


@pytest.mark.parametrize("release", PYTORCHES)
@pytest.mark.wide
def test_what_does_not_fit_is_split_and_the_bound_is_a_true_one(run, release):
    report = run(*command(run, BY_NAME["optimiser_state"], release)).report("oom")
    [finding], [gpu] = report["findings"], report["devices"]
    model, split = 32 * 1536 * 1536 * 4, finding["split"]
    assert (split["weights_bytes"], split["gradients_bytes"]) == pytest.approx((model, model), rel=0.06)
    assert model <= split["optimiser_bytes"] < 2 * model and split["activations_bytes"] < MIB < split["workspace_bytes"]
    assert sum(split.values()) == sum(pool["in_use_bytes"] for pool in gpu["pools"])
    assert 4 * model - 1024 * MIB < finding["missing_bytes"]
    enough_by_the_bound = 1024 + finding["missing_bytes"] // MIB
    assert run.bare(*command(run, BY_NAME["optimiser_state"], release), SIM_MIB=enough_by_the_bound).status == 1


def test_an_absurd_size_is_an_oversized_request_and_overflows_nothing(each_build):
    result = each_build(each_build.program("causes/native.c"), "negative_size", SIM_OTHER_MIB=500)
    assert [finding["cause"] for finding in result.report("oom")["findings"]] == ["oversized-request"]


def test_a_cap_from_the_environment_is_named_as_it_was_set(run):
    result = run(
        *command(run, BY_NAME["capped_evaluation"]), "fixed", PYTORCH_ALLOC_CONF="per_process_memory_fraction:0.3"
    )
    assert "per_process_memory_fraction in PYTORCH_ALLOC_CONF" in result.report("oom")["findings"][0]["fix"]


@pytest.mark.wide
def test_what_is_on_already_is_not_advised(run):
    fix = run(*command(run, BY_NAME["deep_residual"]), "fixed", SIM_MIB=300).report("oom")["findings"][0]["fix"]
    assert "smaller batch" in fix and "checkpoint" not in fix
    for settings in [{}, EXPANDABLE]:
        result = run(*command(run, Case("sizes.py", "every_other_tensor", "")), **settings)
        assert "(fragmentation)" in result.stderr and ("expandable_segments:True in" in result.stderr) != bool(settings)


@pytest.mark.parametrize(("release", "allocator"), SETUPS)
@pytest.mark.wide
def test_healthy_jobs_that_climb_are_silent_one_after_another(run, release, allocator):
    result = run(pytorch(release), PROGRAMS / "causes/healthy.py", "everything", PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert result.status == 0 and result.is_silent(), result.stderr
    peaks = [int(line.split()[1]) for line in result.stdout.splitlines()]
    # The simulated async pool keeps no peak.
    assert len(peaks) >= 12 and ("Async" in allocator or sum(peak > 200 for peak in peaks) >= 12)


def test_a_buffer_whose_bound_is_not_known_gets_one_doubtful_warning_and_no_blame_for_a_later_oom(run):
    warning, oom = run(*command(run, Case("sizes.py", "replay_buffer_then_a_spike", "")), WHYOOM_HOLDER="off").reports()
    [finding] = warning["findings"]
    assert finding["confidence"] == "likely" and "level off" in finding["evidence"]
    assert [finding["cause"] for finding in oom["findings"]] == ["oversized-request"]


@pytest.mark.wide
def test_a_healthy_trainer_and_a_healthy_native_job_are_silent(run):
    jobs = [Case("trainers.py", "transformers_training", ""), Case("native.c", "layers_then_steps", "")]
    for result in (run(*command(run, job)) for job in jobs):
        assert result.status == 0 and result.is_silent(), result.stderr
