"""The chunks inside TensorFlow's, JAX's and CuPy's pools, held against the frameworks' own figures."""

import json
import re
import sys
from itertools import product

import pytest
from dev.device import device
from dev.packages import JAXES, cupy, jax, tensorflow
from harness import CLI, MIB, PROGRAMS, adds_up, line_of, live, pool, usually

TF, JAX, CUPY = (f"pools/{name}_traffic.py" for name in ["tensorflow", "jax", "cupy"])
VERBOSE = {"TF_CPP_MIN_LOG_LEVEL": 0}
each_cupy = pytest.mark.parametrize("release", usually(["14"], ["12", "14"]))
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def dump(text):
    """What a BFC dump says, whether it is the framework's or ours. Older releases give the statistics in bytes."""
    text = text[text.index("Bin (256)") :]
    text = text[: text.index("LargestFreeBlock")]
    stats = dict(re.findall(r"^(Limit|InUse|MaxInUse|NumAllocs|MaxAllocSize): +(\S+)$", text, re.MULTILINE))
    for name, value in stats.items():
        number, unit = re.fullmatch(r"([\d.]+)(\w*)", value).groups()
        stats[name] = pytest.approx(float(number) * UNITS[unit or "B"], rel=0 if name == "NumAllocs" else 1e-3)
    found = {
        "bins": re.findall(r"Bin \(\d+\):.*client-requested in use in bin\.", text),
        "chunks": re.findall(r"(InUse|Free ) at (\w+) of size (\d+)", text),
        "by size": re.findall(r"\d+ Chunks of size \d+ totalling \S+", text),
        "stats": stats,
    }
    assert len(found["bins"]) == 21 and len(stats) == 5 and found["by size"]
    return found


def is_the_frameworks_own_dump(result, title):
    [log] = result.files("*-oom.log")
    ours, theirs = dump(log.read_text().split(f"BFC dump for the {title}")[1]), dump(result.stderr)
    assert {name: value.expected for name, value in ours.pop("stats").items()} == theirs.pop("stats")
    # JAX 0.12 leaves the free chunk in the middle of a preallocated region out of its bins.
    for size in re.findall(r"of size (\d+) tag central_gap", result.stderr):
        index = min(20, (int(size) // 256).bit_length() - 1)
        del ours["bins"][index], theirs["bins"][index]
    assert ours == theirs
    return True


def made_at(report, chunks, source, mark):
    """The live chunks of one line, each with its op."""
    found = []
    for chunk in filter(lambda chunk: chunk["origin"], chunks):
        stack = report["stacks"][chunk["origin"]["stack"]]
        at = report["frames"][stack["location"]]
        if (at["file"], at["line"]) == (str(PROGRAMS / source), line_of(source, f"# {mark}")):
            found.append(chunk | {"op": stack["op"]})
    return found


def all_have_lines(report, chunks, source):
    stacks = [report["stacks"][chunk["origin"]["stack"]] for chunk in chunks if chunk["origin"]]
    return {report["frames"][stack["location"]]["file"] for stack in stacks} == {str(PROGRAMS / source)}


@pytest.mark.parametrize(
    ("release", "settings"),
    [
        ("2.22", {}),
        ("2.22", {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}),
        ("2.22", {"TF_GPU_ALLOCATOR": "cuda_malloc_async"}),
        ("2.15", {}),
    ],
    ids=str,
)
@pytest.mark.wide
def test_tensorflows_chunks_are_its_own_each_with_op_shape_and_line(run, release, settings):
    result = run(tensorflow(release), PROGRAMS / TF, **VERBOSE, **settings)
    report = result.report("oom")
    ours, request = pool(report, "tensorflow"), report["request"]
    assert (result.status, report["notes"], request["outcome"]) == (0, [], "caught") and adds_up(report["devices"][0])
    assert ours["is_async"] or is_the_frameworks_own_dump(result, "tensorflow pool on GPU 0")
    assert ours["in_use_bytes"] == json.loads(result.stdout)["current"]
    assert all_have_lines(report, ours["chunks"], TF)

    def tensors(mark):
        return [
            (chunk["op"], chunk.get("dtype"), chunk.get("shape")) for chunk in made_at(report, ours["chunks"], TF, mark)
        ]

    assert ("Fill", "float16", [3, 5, 7]) in tensors("half") and ("Fill", "int64", [2, 70_000, 3, 2]) in tensors("tall")
    assert ("Mul", "float16", [3, 5, 7]) in tensors("tripled")
    assert {op: shape for op, _, shape in tensors("fits") if "/" in op} == {
        "first/product": [20, 20],
        "second/product": [300, 300],
    }
    assert (request["shape"], request["dtype"], request["bytes"]) == ([50_000] * 2, "float32", 10**10)
    assert (request["location"]["line"], report["stacks"][request["stack"]]["op"]) == (line_of(TF, "# fails"), "gram")
    [pinned] = report["off_device_pools"]
    assert pinned["memory"] == "pinned" and pinned["num_allocs"] > 0
    assert pinned["reserved_bytes"] == sum(region["bytes"] for region in report["pinned"])


@pytest.mark.wide
def test_where_threads_wait_at_different_lines_an_op_gets_its_own_line_or_none(run):
    report = run(tensorflow(), PROGRAMS / "pools/two_waiters.py", WHYOOM_SIGNAL="USR2").report("signal")
    sites = [site for site in report["sites"] if site["op"] in ["left", "right"]]
    assert sum(site["count"] for site in sites) == 42
    with_lines = [site for site in sites if site["location"]["line"]]
    assert {site["op"] for site in with_lines} == {"left", "right"}
    assert all(site["location"]["source"].endswith(f"# {site['op']}") for site in with_lines)


@pytest.mark.wide
def test_tensorflows_pool_of_pinned_memory_is_its_own(run):
    script = """if True:
        import tensorflow as tf
        @tf.function
        def send(count):
            with tf.device("CPU"):
                noise = tf.random.uniform([count], name="noise")
            return noise * 2, noise
        kept = [send(count) for count in [1000, 5000, 300_000, 30_000_000]]"""
    result = run(tensorflow(), "-c", script, TF_GPU_HOST_MEM_LIMIT_IN_MB=64, **VERBOSE)
    report = result.report("oom")
    assert is_the_frameworks_own_dump(result, "tensorflow pool in pinned memory")
    assert (report["request"]["memory"], report["request"]["shape"]) == ("pinned", [30_000_000])
    pinned = [site for site in report["sites"] if site["memory"] == "pinned"]
    assert sum(site["bytes"] for site in pinned) == report["off_device_pools"][0]["in_use_bytes"]
    assert (pinned[0]["op"], pinned[0]["location"]["line"], pinned[0]["count"]) == ("noise/RandomUniform", 8, 3)


@pytest.mark.wide
def test_tensorflows_pool_of_pageable_memory_needs_no_device(run):
    settings = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "TF_CPU_BFC_MEM_LIMIT_IN_MB": 512, "TF_ENABLE_ONEDNN_OPTS": 0}
    script = "import tensorflow as tf; kept = [tf.ones(7 ** n) for n in range(9)]; tf.ones((20_000, 10_000))"
    result = run(tensorflow(), "-c", script, LD_LIBRARY_PATH="", **settings, **VERBOSE)
    report = result.report("oom")
    assert is_the_frameworks_own_dump(result, "tensorflow pool in pageable memory")
    assert (report["devices"], report["notes"], report["request"]["memory"]) == ([], [], "pageable")
    assert report["sites"][0]["memory"] == "pageable" and report["request"]["shape"] == [20_000, 10_000]
    [log] = result.files("*.log")
    assert (
        run.bare(CLI, "report", log.with_suffix(".json"), "--format", "text").stdout.strip() == log.read_text().strip()
    )


@pytest.mark.parametrize(
    ("release", "preallocates"), usually([("0.12", "false")], list(product(JAXES, ["true", "false"])))
)
def test_jaxs_chunks_are_its_own_each_with_its_line(run, release, preallocates):
    result = run(jax(release), PROGRAMS / JAX, SIM_DEVICES=2, XLA_PYTHON_CLIENT_PREALLOCATE=preallocates, **VERBOSE)
    report = result.report("oom")
    assert (result.status, report["notes"], report["request"]["outcome"]) == (0, [], "caught")
    assert report["request"]["location"]["line"] == line_of(JAX, "# fails")
    assert is_the_frameworks_own_dump(result, "jax pool on GPU 0")
    for index, theirs in enumerate(json.loads(result.stdout.splitlines()[-1])):
        ours = pool(report, "jax", index)
        names = {"in_use_bytes": "bytes_in_use", "num_allocs": "num_allocs", "limit_bytes": "bytes_limit"}
        names |= {"max_in_use_bytes": "peak_bytes_in_use", "max_alloc_bytes": "largest_alloc_size"}
        assert {name: ours[name] for name in names} == {name: theirs[their] for name, their in names.items()}
        assert all_have_lines(report, ours["chunks"], JAX) and adds_up(report["devices"][index])
        for mark, columns in [("spread", 256), ("doubled", 512)]:
            assert 1001 * columns * 4 in [c["requested_bytes"] for c in made_at(report, ours["chunks"], JAX, mark)]


@pytest.mark.parametrize("release", usually(["0.12"], JAXES))
@pytest.mark.wide
def test_a_first_request_that_never_reaches_the_driver_is_put_on_its_own_device(run, release):
    script = """if True:
        import jax, numpy
        first = jax.numpy.ones(4)
        jax.device_put(numpy.zeros(1 << 31, "uint8"), jax.devices()[1]).block_until_ready()"""
    report = run(jax(release), "-c", script, SIM_DEVICES=3, XLA_PYTHON_CLIENT_PREALLOCATE="false").report("oom")
    assert (report["request"]["device"], report["request"]["outcome"]) == (1, "fatal")
    assert report["findings"][0]["cause"] == "oversized-request"


@pytest.mark.parametrize("release", usually(["0.12"], JAXES))
@pytest.mark.parametrize(("allocator", "name"), [("platform", "unpooled"), ("cuda_async", "jax")])
@pytest.mark.wide_after(1)
def test_jaxs_other_allocators_give_lines_and_their_preallocation_is_no_peak(run, release, allocator, name):
    result = run(
        jax(release), PROGRAMS / JAX, SIM_DEVICES=2, XLA_PYTHON_CLIENT_ALLOCATOR=allocator, WHYOOM_WATERMARK="60%"
    )
    [report] = result.reports()
    assert (report["request"]["bytes"], report["request"]["outcome"], report["notes"]) == (10**10, "caught", [])
    for index in range(2):
        chunks = pool(report, name, index)["chunks"]
        assert all_have_lines(report, chunks, JAX)
        # JAX 0.12 itself rounds a region up to whole pages.
        assert [c["requested_bytes"] for c in made_at(report, chunks, JAX, "doubled")] in ([1001 * 512 * 4], [2 * MIB])


@each_cupy
def test_cupys_chunks_are_its_own_on_every_thread_and_its_hooks_are_left_alone(each_build, release):
    result = each_build(cupy(release), PROGRAMS / CUPY, "default")
    [report], theirs = result.reports(), json.loads(result.stdout)
    ours = pool(report, "cupy")
    assert (ours["in_use_bytes"], ours["reserved_bytes"]) == (theirs["used"], theirs["total"])
    assert sorted(chunk["requested_bytes"] for chunk in ours["chunks"] if chunk["origin"]) == theirs["sizes"]
    assert len(made_at(report, ours["chunks"], CUPY, "work")) == len(theirs["sizes"]) - 1
    assert [chunk["bytes"] for chunk in made_at(report, ours["chunks"], CUPY, "odd")] == [1024]
    assert (report["request"]["pool"], ours["failed_driver_calls"], report["notes"]) == ("cupy", 3, [])
    assert theirs["hooks"] == [2, []]


@each_cupy
def test_cupys_async_pool_makes_one_report_of_one_failure(run, release):
    result = run(cupy(release), PROGRAMS / CUPY, "async")
    [report] = result.reports()
    assert live(report) == {(0, "cupy"): [-(-size // 512) * 512 for size in json.loads(result.stdout)["sizes"]]}


@each_cupy
def test_cupys_pool_of_managed_memory_is_on_no_device(run, release):
    script = f"import runpy; runpy.run_path('{PROGRAMS / CUPY}')\n"
    script += f"runpy.run_path('{PROGRAMS}/pools/signal_report.py')"
    result = run(cupy(release), "-c", script, "managed", WHYOOM_SIGNAL="USR2")
    [ours], theirs = result.report("signal")["off_device_pools"], json.loads(result.stdout)
    assert (ours["memory"], ours["in_use_bytes"], ours["reserved_bytes"]) == (
        "managed",
        theirs["used"],
        theirs["total"],
    )


@pytest.mark.wide
def test_an_unknown_cupy_falls_back_to_regions_and_says_so(run):
    script = """if True:
        from importlib.machinery import ExtensionFileLoader
        def without_its_chunks(loader, module, start=ExtensionFileLoader.exec_module):
            start(loader, module)
            if module.__name__ == "cupy.cuda.memory":
                module.PooledMemory = type("PooledMemory", (), {"free": lambda self: None})
        ExtensionFileLoader.exec_module = without_its_chunks
        import cupy
        print(cupy.empty(1 << 20, "uint8").nbytes)
        cupy.empty(1 << 40, "uint8")"""
    report = run.unchanged(cupy(), "-c", script, status=1).reports("oom")[0]
    assert live(report) == {(0, "unpooled"): [MIB]} and report["findings"] == []
    assert "this CuPy is not one that whyoom can see into" in report["notes"][0]


def other_xla(run, framework, *options):
    name, visibility = (
        ("xla_cuda_plugin.so", "hidden") if framework == "JAX" else ("libtensorflow_framework.so", "default")
    )
    options = [
        *options,
        "-std=c++17",
        f"-fvisibility={visibility}",
        "-Wl,-z,relro",
        "-lstdc++",
        device() / "libcuda.so.1",
    ]
    library = run.compile("pools/other_xla.cpp", *options, name=name)
    return f"import atexit, ctypes, gc; xla = ctypes.CDLL('{library}'); xla.GetPjrtApi(); assert xla.start() == 0; "


@pytest.mark.parametrize("framework", ["TensorFlow", "JAX"])
@pytest.mark.wide_after(1)
def test_backing_off_and_an_optional_request_are_no_oom(each_build, framework):
    script = other_xla(each_build, framework)
    assert each_build.unchanged(sys.executable, "-c", script, WHYOOM_WATERMARK="200MiB").is_silent()
    assert each_build.unchanged(sys.executable, "-c", script + "1 / 0", status=1).is_silent()
    report = each_build.unchanged(sys.executable, "-c", script + "xla.run_out()").report("oom")
    assert live(report) == {(0, framework.lower()): [100 * MIB]}
    assert pool(report, framework.lower())["failed_driver_calls"] == 5
    assert ["names of this TensorFlow's ops" in note for note in report["notes"]] == [True] * (framework != "JAX")


def test_a_free_that_passes_no_hook_is_owned_up_to(run):
    script = other_xla(run, "JAX") + "xla.free_directly(); xla.run_out()"
    assert run(sys.executable, "-c", script).report("oom")["notes"] == [
        "Something was missed: JAX itself counts 100.00MiB in use."
    ]


def test_an_optional_request_is_reported_after_all_if_the_job_ends_on_it(run):
    script = other_xla(run, "JAX") + "raise RuntimeError('Autotuning failed: RESOURCE_EXHAUSTED: Out of memory')"
    report = run.unchanged(sys.executable, "-c", script, status=1).report("oom")
    assert (report["request"]["bytes"], report["request"]["outcome"]) == (900 * MIB, "fatal")


@pytest.mark.parametrize("framework", ["TensorFlow", "JAX"])
@pytest.mark.parametrize("change", ["-DOTHER_STATS", "-DOTHER_SIZE", "-DOTHER_FREE", "-s"])
@pytest.mark.wide_after(2)
def test_an_unknown_release_falls_back_to_regions_and_says_so(each_build, framework, change):
    script = other_xla(each_build, framework, change) + "print(xla.run_out())"
    result = each_build.unchanged(sys.executable, "-c", script, WHYOOM_AT_EXIT=1)
    report = result.report("exit")
    if (framework, change) == ("TensorFlow", "-s"):
        assert live(report) == {(0, "tensorflow"): [100 * MIB]}
    else:
        assert live(report) == {(0, "unpooled"): [768 * MIB]}
        assert any(f"this {framework} is not one that whyoom can see into" in note for note in report["notes"])
        assert not any(report["findings"] for report in result.reports())
