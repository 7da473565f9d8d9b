"""The corpus: for each program the cause, the line and the holder, and silence once the advice is followed."""

import re
import subprocess
import sys

import pytest
from corpus import Case, check, command, leak, one_of_each
from dev.packages import PYTORCHES, pytorch
from harness import ALLOCATORS, MIB, PROGRAMS, usually

GRAPH, NO_GRAD, TENSORS = "retained-graph", "missing-no-grad", "accumulating-tensors"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
QUIET = {"WHYOOM_GROWTH": "off"}
CORPUS = [
    leak("graphs.py", "summed_penalty", GRAPH, "total in ()", "x.item()"),
    leak("graphs.py", "recurrent_state", GRAPH, "hidden in ()", "retain_graph=True"),
    leak("graphs.py", "running_statistic", GRAPH, "model[1].spread in ()", "x.detach()"),
    leak("graphs.py", "custom_function", GRAPH, "log['train'] in ()", "x.detach()"),
    leak("graphs.py", "validation_in_training", NO_GRAD, "running in ()", "no_grad"),
    leak("graphs.py", "three_large_steps", GRAPH, "losses in ()", "retain_graph=True", warns=False),
    leak("graphs.py", "validation_in_each_epoch", NO_GRAD, "losses in ()", "no_grad"),
    leak("graphs.py", "state_beside_an_output", NO_GRAD, "carry in ()", "no_grad"),
    leak("graphs.py", "a_new_criterion_at_each_step", NO_GRAD, "scores in ()", "no_grad"),
    leak("graphs.py", "embeddings_in_a_thread", NO_GRAD, "index in ()", "inference_mode", status=0),
    leak("graphs.py", "streaming_without_modules", NO_GRAD, "state in ()", "no_grad"),
    leak("graphs.py", "a_few_large_passes", NO_GRAD, "an unnamed list", "no_grad", warns=False),
    leak("tensors.py", "forward_hook", TENSORS, "seen in ()", ".cpu()"),
    leak("tensors.py", "growing_concatenation", TENSORS, "bank in ()", "join them once"),
    leak("tensors.py", "nothing_made_outside_the_model", TENSORS, "outputs in ()", "the last few"),
    leak("tensors.py", "slices_from_workers", TENSORS, "results.queue[*].corner in ()", ".cpu()"),
    leak("tensors.py", "a_new_module_at_each_step", TENSORS, "ranked in ()", ".cpu()"),
    leak("tensors.py", "kept_gradients", TENSORS, "SNAPSHOTS", "norm().item()"),
    leak("tensors.py", "slow_leak", TENSORS, "confusion in ()", "x.item()"),
    leak("tensors.py", "little_headroom", TENSORS, "history in ()", "x.item()"),
    leak("trainers.py", "lightning_outputs", TENSORS, "model.outputs[*]['scores'] in ()", ".cpu()"),
    leak(
        "trainers.py",
        "transformers_evaluation",
        TENSORS,
        "all_preds.tensors in Trainer.evaluation_loop",
        "preprocess_logits",
    ),
    leak("dead.py", "retry_inside_except", "held-by-exception", "hidden in attempt", "after the except", warns=False),
    leak("dead.py", "kept_errors", "held-by-exception", "failures[*].__traceback__ in ()", "str(error)", warns=False),
    leak("dead.py", "object_in_a_cycle", "awaiting-gc", "Episode.frames", "Break the cycle", warns=False),
    leak("dead.py", "models_of_past_trials", "awaiting-gc", "Linear.weight", "gc.collect()", warns=False),
    leak("native.c", "early_return", "native-leak", None, "cudaFree on every path"),
    leak("native.c", "async_scratch", "native-leak", None, "cudaFreeAsync"),
    leak("native.c", "nothing_ever_freed", "native-leak", None, "cudaFree"),
    Case("sizes.py", "pairwise_distances", "oversized-request", advice="3000 twice"),
    Case("sizes.py", "long_attention", "oversized-request", advice="square of 4096"),
    Case("sizes.py", "wide_lookup", "oversized-request", advice="dimension of 200000"),
    Case("native.c", "one_grid", "oversized-request", advice="2 or more pieces"),
    Case("sizes.py", "optimiser_state", "does-not-fit", advice="SGD"),
    Case("sizes.py", "deep_residual", "does-not-fit", advice="torch.utils.checkpoint"),
    Case("sizes.py", "deep_with_no_modules", "does-not-fit", advice="smaller batch"),
    Case("sizes.py", "longer_and_longer", "does-not-fit", advice="smaller batch", settings=EXPANDABLE),
    Case("sizes.py", "long_recurrence", "does-not-fit", advice="smaller batch"),
    Case("sizes.py", "long_lstm", "does-not-fit", advice="smaller batch"),
    Case("sizes.py", "too_many_workers", "does-not-fit", advice="one batch at a time"),
    Case("sizes.py", "many_layers", "does-not-fit", advice="smaller model"),
    Case("sizes.py", "memory_fraction", "pool-limit", advice="set_per_process_memory_fraction"),
    Case("sizes.py", "capped_evaluation", "pool-limit", advice="at least 0.59"),
    Case(
        "sizes.py", "statistics_between_buffers", "fragmentation", "statistics", "expandable", fixed_settings=EXPANDABLE
    ),
    Case("sizes.py", "one_in_four_kept", "fragmentation", "tiles", "on the host", settings=QUIET, fixed_settings=QUIET),
    Case("sizes.py", "hole_of_another_stream", "fragmentation", "staged", "on the stream that will use"),
    Case("sizes.py", "cublas_after_the_cache", "starved-by-pool", advice="empty_cache"),
    Case("native.c", "pool_keeps_everything", "starved-by-pool", advice="ReleaseThreshold"),
    Case("sizes.py", "modest_training", "other-process", advice="another GPU", settings={"SIM_OTHER_MIB": 750}),
    Case("native.c", "modest_solver", "other-process", advice="another GPU", settings={"SIM_OTHER_MIB": 750}),
]
HEALTHY = PROGRAMS / "causes/healthy.py"
BY_NAME = {case.name: case for case in CORPUS}
USUAL = one_of_each([it for it in CORPUS if it.file != "trainers.py"], lambda it: (it.file, it.cause, it.warns))
SETUPS = [*(("2.16", name) for name in ALLOCATORS), ("2.2", ALLOCATORS[0])]


@pytest.mark.parametrize("case", usually(USUAL, CORPUS), ids=str)
def test_the_first_finding_names_the_cause_the_line_and_the_holder(run, case):
    check(run(*command(run, case), **case.settings), case)


@pytest.mark.parametrize("case", usually(one_of_each(CORPUS, lambda it: it.cause), CORPUS), ids=str)
def test_the_advice_cures_it(run, case):
    result = run(*command(run, case), "fixed", **case.fixed_settings)
    assert result.status == 0, result.stderr
    if case.name == "retry_inside_except":
        assert [report["request"]["outcome"] for report in result.reports()] == ["caught"]
    else:
        assert result.is_silent(), result.stderr


@pytest.mark.parametrize(("release", "allocator"), SETUPS[1:])
@pytest.mark.parametrize(
    "name",
    usually(
        ["recurrent_state"],
        ["recurrent_state", "custom_function", "validation_in_training", "growing_concatenation", "wide_lookup"],
    ),
)
def test_other_releases_and_allocators_give_the_same_answer(run, name, release, allocator):
    check(run(*command(run, BY_NAME[name], release), PYTORCH_CUDA_ALLOC_CONF=allocator), BY_NAME[name])


@pytest.mark.parametrize("name", ["modest_training", "modest_solver"])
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
def test_the_first_warning_has_the_rate_and_foresees_the_end(run, name, bytes_per_step, step_kind):
    result = run(*command(run, BY_NAME[name]))
    warned, failed = (result.reports(trigger)[0]["findings"][0]["rise"] for trigger in ["growth", "oom"])
    assert (warned["bytes_per_step"], warned["step_kind"]) == (pytest.approx(bytes_per_step, rel=0.02), step_kind)
    assert warned["steps"] < failed["steps"] / 2 and failed["steps_left"] is None
    assert warned["steps"] + warned["steps_left"] == pytest.approx(failed["steps"], rel=0.1)


@pytest.mark.parametrize("release", usually(["2.16"], PYTORCHES))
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


def test_what_is_on_already_is_not_advised(run):
    fix = run(*command(run, BY_NAME["deep_residual"]), "fixed", SIM_MIB=300).report("oom")["findings"][0]["fix"]
    assert "smaller batch" in fix and "checkpoint" not in fix
    for settings in [{}, EXPANDABLE]:
        result = run(*command(run, Case("sizes.py", "every_other_tensor", "")), **settings)
        assert "(fragmentation)" in result.stderr and ("expandable_segments:True in" in result.stderr) != bool(settings)


@pytest.mark.parametrize(("release", "allocator"), usually(SETUPS[:1], SETUPS))
def test_healthy_jobs_that_climb_are_silent_one_after_another(run, release, allocator):
    result = run(pytorch(release), HEALTHY, "everything", PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert result.status == 0 and result.is_silent(), result.stderr
    peaks = [int(line.split()[1]) for line in result.stdout.splitlines()]
    # The simulated async pool keeps no peak.
    assert len(peaks) >= 12 and ("Async" in allocator or sum(peak > 200 for peak in peaks) >= 12)


@pytest.mark.wide
@pytest.mark.parametrize("name", re.findall(r"^def (?!everything)(\w+)\(\):", HEALTHY.read_text(), re.MULTILINE))
def test_each_healthy_job_is_silent_with_no_history_to_excuse_it(run, name):
    result = run(pytorch(), HEALTHY, name)
    assert result.status == 0 and result.is_silent(), result.stderr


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
