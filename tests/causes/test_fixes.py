"""Memory that is kept by mistake: its holder, the line that stores it, and a fix that cures it as it is written."""

import re

import pytest
from cases import GRAPH, NO_GRAD, TENSORS
from dev.packages import jax, plotting, pytorch, trainers
from edits import FOLDER, assert_cures
from harness import MIB, usually
from jobs import started, states

UNUSED, LEAK = "unused-weights", "host-leak"
# The cause, the holder with () for its function, and the start of the line that stores to it.
ON_A_GPU = {
    "summed_loss": (GRAPH, "running in ()", "running +="),
    "logged_in_a_helper": (GRAPH, "journal.rows[*]['loss'] in ()", "self.rows.append"),
    "recurrent_pair": (GRAPH, "state in ()", "state = cell"),
    "kept_with_their_graphs": (GRAPH, "seen in ()", "seen.append"),
    "few_long_steps": (NO_GRAD, "picture in ()", "picture = picture"),
    "second_order": (GRAPH, "model.parameters()[*].grad in ()", "model(batch()).square()"),
    "no_grad_in_the_wrong_thread": (NO_GRAD, "answers in ()", "answers.append"),
    "first_token": (TENSORS, "embeddings in ()", "embeddings.append"),
    "predictions": (TENSORS, "maps in ()", "maps[f"),
    "hooked": (TENSORS, "activations in ()", "activations.append"),
    "longer_and_longer": (TENSORS, "bank in ()", "bank = torch.cat"),
    "on_the_context": ("awaiting-gc", "ClipBackward.clipped", "ctx.clipped ="),
    "summed_afterwards": (TENSORS, "maps in ()", "maps.append"),
    "inside_lightning": (TENSORS, "self.outputs in Regressor", "self.outputs.append"),
    "cycled_in_the_heading": (TENSORS, "an itertools.cycle", "for _, screen"),
    "cached_method": (TENSORS, "Encoder.encode, an lru_cache", "@functools.lru_cache"),
    "never_reset": (TENSORS, "metric in (), a metric", "metric.update"),
    "slow_reader": (TENSORS, "frames in (), a queue", "frames.put"),
    "kept_futures": (TENSORS, "pending in (), which has futures", "pending.append"),
}
WEIGHTS = {
    "resumed": (UNUSED, "checkpoint['model'] in ()", None),
    "epoch_read_later": (UNUSED, "checkpoint['model'] in ()", None),
    "loaded_beside_the_model": (UNUSED, None, None),
    "every_fold": (UNUSED, "folds in ()", "folds.append"),
    "cached_models": (UNUSED, "voice, an lru_cache", "@functools.lru_cache"),
    "models_by_name": (UNUSED, "server.loaded in ()", "self.loaded[name] ="),
    "first_stage_is_over": (UNUSED, "encoder in ()", None),
}
ON_THE_HOST = {
    "arrays_in_tuples": (LEAK, "history in ()", "history.append"),
    "corners": (LEAK, "crops in ()", "crops.append"),
    "bytes_in_a_dict": (LEAK, "responses in ()", "responses[step] ="),
    "plain_objects": (LEAK, "monitor.events", "self.events.append"),
    "cached": (LEAK, "spectrogram, an lru_cache", "@functools.lru_cache"),
    "cycled_pictures": (LEAK, "stream in (), an itertools.cycle", "stream ="),
    "appended_table": (LEAK, "table in ()", "table = pd.concat"),
    "memo": (LEAK, "pictures.decoded in ()", "self.decoded[index] ="),
    "tiny_nodes": (GRAPH, "average in ()", "average = 0.9"),
    "playing_on_the_cpu": (GRAPH, "state in ()", "state = cell"),
    "cpu_tensors": (LEAK, "outputs in ()", "outputs.append"),
    "summed_on_the_cpu": (GRAPH, "total in ()", "total +="),
}
IN_USE = ["teacher_yet_to_run", "averaged_copy", "average_from_a_file", "ensemble", "one_large_model"]
WITH_PYTORCH = ["cpu_tensors", "summed_on_the_cpu", "tiny_nodes", "playing_on_the_cpu", "being_built"]


def assert_names(finding, name, expected):
    cause, holder, store = expected
    assert finding["cause"] == cause, finding
    assert holder.replace("in ()", f"in {name}()") in finding["holder"] if holder else finding["holder"] is None, (
        finding
    )
    assert finding["stored_at"]["source"].startswith(store) if store else finding["stored_at"] is None, finding


@pytest.mark.parametrize("name", usually(["logged_in_a_helper", "cycled_in_the_heading"], ON_A_GPU))
def test_a_pile_on_a_gpu_gets_one_screen_one_name_and_a_fix_that_cures_it(run, name):
    interpreter = trainers() if name in ["never_reset", "inside_lightning"] else pytorch()
    result = run(interpreter, FOLDER / "on_a_gpu.py", name)
    findings = [report["findings"][0] for report in [*result.reports("growth"), result.reports("oom")[-1]]]
    for finding in findings:
        assert_names(finding, name, ON_A_GPU[name])
    assert len({finding["holder"] for finding in findings}) == 1
    assert (result.stderr.count("Cause ("), result.stderr.count("Also (")) == (1, 0), result.stderr
    is_apart = findings[0]["stored_at"]["line"] != findings[0]["location"]["line"]
    assert ("kept at" in result.stderr) == is_apart
    assert_cures(run, interpreter, "on_a_gpu.py", name, findings[-1])


@pytest.mark.wide
def test_attributes_that_share_a_pile_are_no_collection_to_be_cleared(run):
    finding = run(pytorch(), FOLDER / "on_a_gpu.py", "updated_in_place").reports("oom")[-1]["findings"][0]
    name = finding["holder"].split()[0]
    assert finding["cause"] == GRAPH and name in ["projector.first", "projector.second", "projector.third"]
    assert finding["fix"].startswith(f"Add {name} = {name}.detach()") and "Other attributes" in finding["fix"]


@pytest.mark.parametrize("name", ["in_a_function", "in_the_training_loop"])
@pytest.mark.wide_after(1)
def test_one_pass_of_an_evaluation_with_autograd_on_is_missing_no_grad(run, name):
    [finding] = run(pytorch(), FOLDER / "one_pass.py", name).report("oom")["findings"]
    assert (finding["cause"], finding["location"]["source"]) == (NO_GRAD, "model(rows(12_000)).mean().item()")
    assert_cures(run, pytorch(), "one_pass.py", name, finding)


@pytest.mark.wide
def test_so_is_one_pass_in_a_script_that_never_trains(run):
    finding = run(pytorch(), FOLDER / "scoring.py", "scoring").report("oom")["findings"][0]
    assert finding["cause"] == NO_GRAD and finding["needs_bytes"] > 900 * MIB
    assert_cures(run, pytorch(), "scoring.py", "scoring", finding)


@pytest.mark.parametrize("name", ["trained_in_eval_mode", "saliency"])
@pytest.mark.wide_after(1)
def test_a_pass_in_eval_mode_that_a_backward_pass_follows_needs_its_graph(run, name):
    assert "no_grad" not in str(run(pytorch(), FOLDER / "one_pass.py", name).report("oom")["findings"])


@pytest.mark.parametrize(
    ("file", "name", "words"),
    [
        ("one_pass.py", "distances", "torch.cdist"),
        ("one_pass.py", "checkpoints_in_eval_mode", r"call train\(\) on the Checkpointed"),
        ("on_a_gpu.py", "transitions", r"5000 items, .* about 9\.8GiB.*\.cpu\(\).* the other arrays"),
        ("on_a_gpu.py", "kept_errors_then_an_end", "clear_frames"),
        ("on_a_gpu.py", "steps_with_their_inputs", "^Leave out 'image'"),
        ("on_a_gpu.py", "hooked", "evaluation too"),
        ("on_a_gpu.py", "joined_for_a_metric", "^All are kept to be joined later"),
    ],
)
@pytest.mark.wide
def test_the_fix_follows_what_the_job_is_about(run, file, name, words):
    fix = run(pytorch(), FOLDER / file, name).reports("oom")[-1]["findings"][0]["fix"]
    assert re.search(words, fix, re.IGNORECASE), fix


@pytest.mark.wide
def test_a_small_request_that_cannot_use_large_holes_blames_no_stream(run):
    findings = run(pytorch(), FOLDER / "one_pass.py", "small_beside_large_holes").report("oom")["findings"]
    [holes] = [finding for finding in findings if finding["cause"] == "fragmentation"]
    assert "too small to share" in holes["evidence"] and "expandable_segments" in holes["fix"]


@pytest.mark.wide
def test_jits_cache_is_named_with_the_line_that_makes_self_its_key(run):
    result = run(jax(), FOLDER / "in_jax.py", "static_self", XLA_PYTHON_CLIENT_MEM_FRACTION=0.6)
    finding = result.reports("oom")[-1]["findings"][0]
    assert_names(finding, "static_self", (TENSORS, "a cache of jax.jit", "@partial(jax.jit"))
    assert_cures(run, jax(), "in_jax.py", "static_self", finding)


@pytest.mark.parametrize("name", usually(["resumed"], WEIGHTS))
def test_weights_that_take_no_part_in_the_step_are_a_cause(run, name):
    finding = run(pytorch(), FOLDER / "weights.py", name).report("oom")["findings"][0]
    assert_names(finding, name, WEIGHTS[name])
    assert_cures(run, pytorch(), "weights.py", name, finding)


@pytest.mark.parametrize("name", usually(["averaged_copy"], IN_USE))
def test_spare_weights_that_are_in_use_are_not_blamed(run, name):
    findings = run(pytorch(), FOLDER / "weights.py", name).report("oom")["findings"]
    assert [finding["cause"] for finding in findings] == ["does-not-fit"]


def warned_and_killed(run, interpreter, file, name, limit, **variables):
    """The first finding of the first warning, and of the state that is left."""
    with started(run, interpreter, FOLDER / file, name, WHYOOM_HOST_LIMIT=limit * MIB, **variables) as job:
        [warning, *_] = job.until(job.warnings)
        # Near the limit, a warning does not wait long for a main thread that sleeps.
        job.until(lambda: any("keeping" in state.read_text() for state in states(run)))
        return warning["findings"][0], job.kill()["findings"][0]


@pytest.mark.parametrize("name", usually(["corners", "plain_objects", "summed_on_the_cpu"], ON_THE_HOST))
def test_a_pile_on_the_host_has_its_holder_after_the_kill_and_a_fix_that_cures_it(run, name):
    interpreter, limit = (pytorch(), 900) if name in WITH_PYTORCH else (plotting(), 500)
    settings = {"PAUSE": 0.02, "WHYOOM_GROWTH": "100MiB"}
    warning, killed = warned_and_killed(run, interpreter, "on_the_host.py", name, limit, **settings)
    for finding in [warning, killed]:
        assert_names(finding, name, ON_THE_HOST[name])
    assert ("a cache with no bound" in killed["fix"]) == (name == "memo")
    assert ("no_grad" in killed["fix"]) == (killed["cause"] == GRAPH)
    assert_cures(run, interpreter, "on_the_host.py", name, killed)


def test_a_job_that_is_killed_with_no_warning_has_its_holder_too(run):
    with started(run, plotting(), FOLDER / "on_the_host.py", "arrays_in_tuples", PAUSE=0.02) as job:
        job.until(lambda: any("keeping" in state.read_text() for state in states(run)))
        report = job.kill()
    assert job.warnings() == []
    assert_names(report["findings"][0], "arrays_in_tuples", ON_THE_HOST["arrays_in_tuples"])


@pytest.mark.parametrize(("name", "limit", "words"), [("resumed", 1200, "mmap=True"), ("every_fold", 1200, "folds")])
@pytest.mark.wide_after(1)
def test_unused_weights_on_the_host(run, name, limit, words):
    _, finding = warned_and_killed(run, pytorch(), "weights.py", name, limit, DEVICE="cpu", PAUSE=0.3)
    assert_names(finding, name, WEIGHTS[name])
    assert words in finding["fix"]


@pytest.mark.wide
def test_a_deep_forward_pass_on_the_cpu_is_no_retained_graph(run):
    _, finding = warned_and_killed(run, pytorch(), "on_the_host.py", "one_deep_pass", 900, PAUSE=0.02)
    assert finding["cause"] == "host-limit" and "smaller batch" in finding["fix"]


@pytest.mark.parametrize(
    ("name", "limit", "size", "advice"),
    [
        ("ring", 400, "800.00MiB", "dtype"),
        ("merged", 500, "in all", "duplicates"),
        ("grouped", 500, "in all", "observed=True"),
        ("replay_buffer", 500, "so far", "10000 items, and when full it would take about"),
        ("being_built", 700, "so far", "meta"),
    ],
)
@pytest.mark.wide_after(1)
def test_what_rises_and_is_no_leak_is_too_large(run, name, limit, size, advice):
    interpreter = pytorch() if name in WITH_PYTORCH else plotting()
    variables = {"WHYOOM_HOST_LIMIT": limit * MIB, "PAUSE": 0.02}
    with started(run, interpreter, FOLDER / "on_the_host.py", name, **variables) as job:
        job.process.wait(120) if name in ["merged", "grouped"] else job.until(job.warnings)
    findings = job.warnings()[0]["findings"]
    assert findings[0]["cause"] in ["host-limit", "oversized-request"] and LEAK not in str(findings), findings
    assert size in findings[0]["evidence"] and advice in findings[0]["fix"]


@pytest.mark.wide
def test_a_block_that_is_being_filled_and_will_fit_earns_no_warning(run):
    result = run(plotting(), FOLDER / "on_the_host.py", "ring", WHYOOM_HOST_LIMIT="1000MiB", PAUSE=0.01)
    assert result.status == 0 and result.is_silent(), result.stderr


@pytest.mark.wide
def test_a_matrix_that_is_made_dense_should_stay_sparse(run):
    with started(run, pytorch(), FOLDER / "on_the_host.py", "made_dense", WHYOOM_HOST_LIMIT="1200MiB", PAUSE=1) as job:
        finding = job.grown_to(1050).with_a_fresh_state().kill()["findings"][0]
    assert finding["cause"] == "host-limit" and finding["fix"].startswith("Keep the matrix sparse")
