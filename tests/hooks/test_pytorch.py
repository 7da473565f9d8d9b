"""PyTorch's real wheels, with their real allocators."""

import json
from itertools import product

import pytest
from dev.device import device
from dev.packages import PYTORCHES, pytorch
from harness import ALLOCATORS, MIB, PROGRAMS, adds_up, frames, line_of, live, pool, usually

each_allocator = pytest.mark.parametrize("allocator", usually(ALLOCATORS[:1], ALLOCATORS))
each_release_and_allocator = pytest.mark.parametrize(
    ("release", "allocator"),
    usually([("2.16", ALLOCATORS[0])], list(product(PYTORCHES, ALLOCATORS))),
)


def command(script, *arguments, release="2.16"):
    return pytorch(release), PROGRAMS / "pytorch" / script, *arguments


def blames(location, scenario):
    source = "pytorch/failing.py"
    return (location["file"], location["line"]) == (str(PROGRAMS / source), line_of(source, f"# {scenario}"))


@pytest.mark.parametrize("release", usually(["2.16"], PYTORCHES))
@pytest.mark.parametrize("allocator", [*ALLOCATORS, "max_split_size_mb:24,roundup_power2_divisions:4"])
def test_every_chunk_and_figure_equals_pytorchs_own(run, release, allocator):
    settings = {"SIM_DEVICES": 2, "SIM_MIB": 4096, "PYTORCH_CUDA_ALLOC_CONF": allocator}
    result = run(*command("traffic.py", "7", release=release), **settings)
    report = result.report("oom")
    assert report["notes"] == [] and all(map(adds_up, report["devices"]))
    for index, theirs in enumerate(json.loads(result.stdout)):
        ours = pool(report, "pytorch", index)
        in_use = [chunk for chunk in ours["chunks"] if chunk["origin"]]
        ours["tensors"] = [chunk["address"] for chunk in in_use]
        ours["chunks"] = [[chunk["address"], chunk["bytes"], bool(chunk["origin"])] for chunk in ours["chunks"]]
        assert {key: ours[key] for key in theirs} == theirs
        sources = {frames(report, chunk["origin"]["stack"], "python")[0]["source"] for chunk in in_use}
        assert len(sources) == 1 and "torch.empty(" in sources.pop()


def test_a_tensor_that_comes_out_of_its_usual_turn_has_its_own_lines_layer_and_device(run):
    def growth(result):
        """It is judged for each layer and device."""
        reports = result.reports("growth")
        return [(it["growth"]["from_bytes"], it["growth"]["to_bytes"], live(it)) for it in reports]

    result = run(*command("wandering.py"), SIM_DEVICES=2, WHYOOM_GROWTH="30MiB")
    report, warnings = result.report("oom"), growth(result)
    chunks = [chunk for index in [0, 1] for chunk in pool(report, "pytorch", index)["chunks"] if chunk["origin"]]
    stacks = {str(chunk["address"]): frames(report, chunk["origin"]["stack"], "python") for chunk in chunks}
    lines = {at: [it["line"] for it in stack if it["file"].endswith("wandering.py")] for at, stack in stacks.items()}
    assert lines == json.loads(result.stdout)
    # Under a watermark no chunk is foreseen, or waits in the log.
    for file in result.files():
        file.unlink()
    at_once = run(*command("wandering.py"), SIM_DEVICES=2, WHYOOM_GROWTH="30MiB", WHYOOM_WATERMARK="99%")
    assert warnings == growth(at_once) and len(warnings) == 4


@each_release_and_allocator
def test_a_gradient_goes_to_the_line_that_called_backward(run, release, allocator):
    report = run(*command("backward.py", release=release), PYTORCH_CUDA_ALLOC_CONF=allocator).report("oom")

    def made(width):
        """The op and the comments down the stack, for the newest tensor of this size."""
        chunks = [
            chunk for chunk in pool(report, "pytorch")["chunks"] if chunk["origin"] and chunk["bytes"] == width * 1024
        ]
        stack = max((chunk["origin"] for chunk in chunks), key=lambda origin: origin["seconds"])["stack"]
        lines = [
            frame.get("source", "")
            for frame in frames(report, stack, "python")
            if frame["file"].endswith("/backward.py")
        ]
        return report["stacks"][stack]["op"], [line.split("# ")[-1] for line in lines]

    assert made(11) == ("MmBackward0", ["first"])
    assert made(12) == ("MmBackward0", ["second"])
    assert made(13) == ("MmBackward0", ["checkpointed"])
    assert made(14) == ("PyNode", ["custom", "through a function"])
    assert made(15) == (None, ["afterwards"])


@each_allocator
@pytest.mark.parametrize("scenario", ["kept_losses", "kept_outputs"])
def test_a_leak_is_warned_of_and_its_line_comes_first(run, scenario, allocator):
    result = run(*command("failing.py", scenario), PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert result.status == 1 and "OutOfMemoryError" in result.stderr
    for report in [result.reports("growth")[0], result.report("oom")]:
        assert blames(report["sites"][0]["location"], scenario)
    assert f"# {scenario}" in result.stderr


@each_release_and_allocator
def test_a_memory_fraction_is_an_oom_with_no_failed_driver_call(run, release, allocator):
    report = run(*command("failing.py", "capped", release=release), PYTORCH_CUDA_ALLOC_CONF=allocator).report("oom")
    request = report["request"]
    assert blames(request["location"], "capped") and request["device"] == 0
    assert (live(report), pool(report, "pytorch")["failed_driver_calls"]) == ({(0, "pytorch"): [40 * MIB] * 2}, 0)
    assert (request["bytes"], request["shape"], request["dtype"]) == (40 * MIB, [40 * MIB], "uint8")
    assert "pool-limit" in [finding["cause"] for finding in report["findings"]]


@each_allocator
def test_caught_ooms_fold_even_if_nothing_was_ever_allocated(run, allocator):
    result = run(*command("failing.py", "caught_thrice"), PYTORCH_CUDA_ALLOC_CONF=allocator)
    report = result.report("oom")
    assert (result.status, report["request"]["count"], report["request"]["bytes"]) == (0, 3, 2048 * MIB)
    assert report["notes"] == [] and "Sum Total of in-use chunks: 0B" in result.files("*.log")[0].read_text()


def test_an_oom_in_backward_names_its_line_and_op_and_still_reaches_python(each_build):
    result = each_build(*command("failing.py", "in_backward"))
    assert result.status == 1 and "OutOfMemoryError" in result.stderr
    assert blames(result.report("oom")["request"]["location"], "in_backward")
    assert "(SliceBackward0)" in result.stderr.splitlines()[0]


def test_a_library_that_fails_outside_the_pool_is_reported_at_once(run):
    report = run(*command("failing.py", "no_room_for_cublas")).reports("oom")[-1]
    request = report["request"]
    assert blames(request["location"], "no_room_for_cublas") and request["pool"] is None
    assert report["stacks"][request["stack"]]["library"] == "libcublas.so.13"


def test_a_chunk_that_waits_on_an_event_is_not_counted_twice(run):
    report = run(*command("failing.py", "late_event"), SIM_EVENT_QUERIES=1000).report("oom")
    assert (live(report), report["notes"]) == ({(0, "pytorch"): [600 * MIB]}, [])


def test_no_room_for_a_context_is_one_report_that_names_the_other_process(run):
    result = run(*command("failing.py", "capped"), SIM_OTHER_MIB=1010)
    assert result.report("oom")["request"]["call"] == "cuDevicePrimaryCtxRetain"
    assert "1010.00MiB is held by pid" in result.stderr


def test_with_the_cache_off_tensors_are_regions(run):
    result = run(*command("failing.py", "kept_outputs"), PYTORCH_NO_CUDA_MEMORY_CACHING=1)
    report = result.report("oom")
    assert (
        blames(report["sites"][0]["location"], "kept_outputs") and report["devices"][0]["ledger"]["cached_bytes"] == 0
    )
    assert "shown whole" in result.stderr


def test_an_unknown_pytorch_degrades_to_regions_and_says_so(run):
    library = run.compile("unknown_pytorch.c", device() / "libcudart.so.13", name="libc10_cuda.so")
    result = run(run.compile("loader/host.c"), "open", library, "call", "fill")
    assert live(result.report("oom")) == {(0, "unpooled"): [400 * MIB] * 2}
    assert "an unknown version" in result.stderr


@each_allocator
@pytest.mark.wide
def test_cudnns_plan_search_is_silent_unless_it_gives_up(run, allocator):
    [torch] = pytorch().parents[1].glob("lib/*/site-packages/torch")
    options = ["-std=c++20", "-I", torch / "include", torch / "lib/libc10.so", "-lstdc++"]
    run.compile("pytorch/plan_search.cpp", *options, name="libsearch.so")
    script = "import ctypes, torch; torch.ones(1).cuda(); exit(ctypes.CDLL('./libsearch.so').convolve({}))"
    found = run(pytorch(), "-c", script.format("1, 0"), PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert found.status == 0 and found.is_silent(), found.stderr
    given_up = run(pytorch(), "-c", script.format("2048, 0"), PYTORCH_CUDA_ALLOC_CONF=allocator)
    request = given_up.report("oom")["request"]
    assert (given_up.status, request["bytes"]) == (1, 2048 * MIB) and "find an engine" in request["message"]
    rethrown = run(pytorch(), "-c", script.format("4096, 1"), PYTORCH_CUDA_ALLOC_CONF=allocator, WHYOOM_DIR="other")
    assert "4.00GiB wanted" in rethrown.stderr and "it ended the job" in rethrown.stderr


def test_native_frames_can_be_captured_for_every_chunk(run):
    for setting, is_sample in [("off", True), ("on", False)]:
        report = run(*command("failing.py", "capped"), WHYOOM_NATIVE_STACKS=setting).reports("oom")[-1]
        stack = report["sites"][0]["stacks"][0]["stack"]
        assert report["stacks"][stack]["native_is_sample"] == is_sample
        assert "at::detail::empty_generic" in [frame["function"] for frame in frames(report, stack, "native")]
        for path in run.folder.glob("whyoom-reports/*"):
            path.unlink()


@each_release_and_allocator
@pytest.mark.wide
def test_healthy_jobs_end_as_they_do_unwatched_and_stay_silent(run, release, allocator):
    result = run.unchanged(*command("healthy.py", release=release), PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert result.is_silent(), result.stderr


@each_release_and_allocator
def test_chunks_have_their_tensors_shapes_and_autograds_pins(run, release, allocator):
    result = run(*command("described.py", release=release), PYTORCH_CUDA_ALLOC_CONF=allocator)
    ours = {chunk["address"]: chunk for chunk in pool(result.report("oom"), "pytorch")["chunks"]}
    for name, (address, shape, dtype, is_saved) in json.loads(result.stdout).items():
        chunk = ours[address]
        seen = chunk.get("shape"), f"torch.{chunk.get('dtype')}", chunk.get("saved_for_backward", False)
        assert seen == (shape, dtype, is_saved), name
