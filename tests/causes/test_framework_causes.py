"""The causes in TensorFlow, JAX, CuPy, Numba and libtorch, each with its fix in that framework's terms."""

import subprocess

import pytest
from cases import JAX, NUMBA, SHARE, TENSORS, TF, TF_ASYNC
from cases import OTHER_FRAMEWORKS as CORPUS
from corpus import Case, check, command
from dev.packages import JAXES, jax, pytorch, site_packages, tensorflow
from harness import MIB, PROGRAMS, line_of, pool, usually

BY_NAME = {case.name: case for case in CORPUS}
STARVED = PROGRAMS.parent / "hardware/starved.py"


def each_case(usual):
    return pytest.mark.parametrize("case", usually(usual, CORPUS), ids=lambda case: f"{case.file}-{case}")


@each_case([case for case in CORPUS if case.file in [JAX, NUMBA] and case.warns])
def test_the_first_finding_names_the_cause_and_the_line(run, case):
    result = run(*command(run, case), **case.settings)
    check(result, case)
    report = result.reports("oom")[-1]
    assert "torch" not in str(report["findings"]).lower()
    if case.name == "next_word":
        assert "writer" in report["findings"][0]["op"] and "/words" in report["findings"][0]["evidence"]
        assert "float32[2048, 250000]" in report["findings"][0]["evidence"]
    if case.name == "kept_logits":
        assert "head" in report["findings"][0]["op"]
        assert report["findings"][0]["rise"]["bytes_per_step"] == pytest.approx(8 * MIB, rel=0.05)


@each_case([BY_NAME["kept_results"]])
@pytest.mark.wide_after(1)
def test_the_advice_cures_it(run, case):
    result = run(*command(run, case), "fixed", **case.fixed_settings)
    assert result.status == 0 and result.is_silent(), result.stderr


@pytest.mark.parametrize("file", [TF, JAX])
@pytest.mark.wide
def test_building_loading_and_training_are_not_growth(run, file):
    result = run(*command(run, Case(file, "healthy", "")), SIM_MIB=1500, WHYOOM_AT_EXIT=1)
    assert result.status == 0 and [report["trigger"] for report in result.reports()] == ["exit"], result.stderr
    assert result.report("exit")["devices"][0]["peak_in_use_bytes"] > 400 * MIB


@pytest.mark.parametrize("release", usually(["0.12"], JAXES))
def test_jaxs_backing_off_at_the_start_is_no_oom(run, release):
    script = "import jax; jax.numpy.ones(9).block_until_ready()"
    result = run(jax(release), "-c", script, SIM_OTHER_MIB=500, WHYOOM_AT_EXIT=1, WHYOOM_WATERMARK="10%")
    [report] = result.reports()
    assert (result.status, report["trigger"]) == (0, "exit") and result.stderr.count("whyoom:") == 1
    assert pool(report, "jax")["failed_driver_calls"] > 2


@pytest.mark.wide
@pytest.mark.parametrize("allocator", ["platform", "cuda_async"])
def test_jaxs_other_allocators_give_the_same_answer(run, allocator):
    case = BY_NAME["kept_checkpoints"]
    check(run(*command(run, case), XLA_PYTHON_CLIENT_ALLOCATOR=allocator), case)


@pytest.mark.wide
def test_tensorflows_async_allocator_gives_the_same_answer(run):
    case = BY_NAME["kept_logits"]
    check(run(*command(run, case), **TF_ASYNC), case)


@pytest.mark.wide
def test_jaxs_usual_share_is_no_cause_but_the_fix_offers_more(run):
    [finding] = run(jax("0.6"), PROGRAMS / "causes" / JAX, "two_copies").reports("oom")[-1]["findings"]
    assert finding["cause"] == "does-not-fit" and SHARE in finding["fix"]


@pytest.mark.parametrize(
    ("name", "python", "cure"),
    [
        ("jax", jax, "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
        pytest.param("tensorflow", tensorflow, "TF_FORCE_GPU_ALLOW_GROWTH=true", marks=pytest.mark.wide),
    ],
)
@pytest.mark.wide
def test_preallocation_starves_pytorch_and_the_setting_cures_it(run, name, python, cure):
    both = {"PYTHONPATH": site_packages(pytorch())}
    report = run(python(), STARVED, name, **both).report("oom")
    assert report["findings"][0]["cause"] == "starved-by-pool" and cure in report["findings"][0]["fix"]
    assert report["request"]["pool"] == "pytorch" and pool(report, "pytorch")["reserved_bytes"] == 0
    assert pool(report, name)["in_use_bytes"] < MIB and pool(report, name)["reserved_bytes"] > 700 * MIB
    cured = run(python(), STARVED, name, WHYOOM_DIR="none", **both, **dict([cure.split("=")]))
    assert cured.status == 0 and "whyoom:" not in cured.stderr, cured.stderr


@pytest.mark.wide
def test_another_pools_idle_memory_does_not_make_holes_a_cause(run):
    script = """if True:
        import jax, torch
        first = jax.numpy.ones(9).block_until_ready()
        torch.empty(150 << 18, device="cuda")
        pin = torch.empty(2 << 18, device="cuda")
        torch.empty(300 << 18, device="cuda")"""
    report = run(jax(), "-c", script, PYTHONPATH=site_packages(pytorch())).report("oom")
    assert pool(report, "pytorch")["largest_free_chunk_bytes"] == 148 * MIB
    assert [finding["cause"] for finding in report["findings"]] == ["starved-by-pool"]


@pytest.mark.wide
def test_a_program_on_libtorch_is_told_its_own_line(run):
    torch, program = site_packages(pytorch()) / "torch", run.folder / "libtorch"
    libraries = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib,--no-as-needed,--allow-shlib-undefined"]
    libraries += ["-ltorch_cuda", "-ltorch_cpu", "-lc10"]
    source = PROGRAMS / "pools/libtorch.cpp"
    subprocess.run(["g++", "-g1", "-std=c++20", "-I", torch / "include", source, "-o", program, *libraries], check=True)
    result = run(program)
    finding = result.report("oom")["findings"][0]
    assert (result.status, finding["cause"]) == (3, TENSORS)
    assert finding["location"]["line"] == line_of("pools/libtorch.cpp", "// kept")
