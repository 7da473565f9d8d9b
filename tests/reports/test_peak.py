"""What was in memory at the peak. The sizes and lines that are expected are those in the programs' own text."""

import json
import re

import pytest
from conftest import runner
from dev.cache import ROOT
from dev.packages import python, pytorch
from harness import CLI, FIXTURES, MIB, PROGRAMS, frames, line_of

JOB, NATIVE = "pytorch/peaked.py", "budget/native.c"
# PyTorch's smallest chunk: the loss has one, and so has its gradient.
SCALAR = 512
CUDA = """import ctypes
cuda = ctypes.CDLL("libcudart.so.13")
def new(): return ctypes.c_void_p()
"""


def line(name):
    return line_of(JOB, f"# {name}")


def by_line(peak):
    return {site["location"]["line"]: (site["bytes"], site["count"]) for site in peak["sites"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With activations of 40MiB each."""
    return runner(tmp_path_factory.mktemp("peak"), "release")(pytorch(), PROGRAMS / JOB, "40", WHYOOM_AT_EXIT=1)


def test_the_peak_is_pytorchs_own_and_each_line_has_what_it_held_then(trained):
    report = trained.report("exit")
    [peak] = report["peaks"]
    assert peak["bytes"] == int(trained.stdout) == report["devices"][0]["peak_in_use_bytes"]
    assert sum(site["bytes"] for site in peak["sites"]) == peak["bytes"] and report["sites"] == []
    expected = {
        "activations": (120, 3),
        "scratch": (60, 1),
        "weights": (20, 1),
        "gradient": (20, 1),
        "momentum": (20, 1),
    }
    for name, (mib, count) in expected.items():
        assert by_line(peak)[line(name)] == (mib * MIB, count), name
    assert (peak["location"]["line"], peak["op"], peak["backward_passes"]) == (line("scratch"), "PyNode", 2)
    assert frames(report, peak["stack"], "python")[0]["line"] == line("scratch")
    assert 0 < peak["seconds"] < report["seconds"]


def test_each_role_has_what_was_made_for_it(trained):
    [peak] = trained.report("exit")["peaks"]
    assert [(share["role"], share["part"], share["bytes"]) for share in peak["shares"]] == [
        ("activations", "Step", 120 * MIB + SCALAR),
        ("activations", None, 60 * MIB),
        ("weights", None, 20 * MIB),
        ("gradients", None, 20 * MIB),
        ("optimiser", None, 20 * MIB),
        ("other", None, 12 * MIB + SCALAR),
    ]


def test_the_first_screen_and_the_log_at_exit_show_the_peak(trained):
    screen = trained.stderr
    assert re.search(
        rf"The peak of 252.00MiB on GPU 0 .* 2 backward calls begun, at peaked.py:{line('scratch')} ", screen
    )
    assert "20.00MiB  gradients" in screen
    assert re.search(rf"site\n 120.00MiB +3  peaked.py:{line('activations')} .*\n +context.kept = ", screen)
    [log] = trained.files("*-exit.log")
    section = log.read_text().split("== Memory at the peak of GPU 0 by site")[1]
    assert re.search(
        rf"20.00MiB in 1 chunk, GPU 0: peaked.py:{line('momentum')} (.*\n)+?.*/torch/optim/sgd.py", section
    )


def test_markdown_has_the_roles_and_the_sites_at_the_peak(trained, run):
    text = run.bare(CLI, "report", "--format", "markdown", trained.folder / "whyoom-reports").stdout
    assert f"| 120.00MiB | activations | `Step` | `float32[{40 * MIB // 4}]` |" in text
    assert f"| 120.00MiB | 3 | GPU 0 | `peaked.py:{line('activations')} " in text
    assert f"peaked.py:{line('activations')} " in text.split("Stack of the largest site at the peak")[1]


def test_two_runs_are_compared_at_their_peaks(trained, run):
    run(pytorch(), PROGRAMS / JOB, "14", WHYOOM_AT_EXIT=1)
    sides = [trained.folder / "whyoom-reports", "whyoom-reports"]
    [process] = json.loads(run.bare(CLI, "diff", "--format", "json", *sides).stdout)["processes"]
    changed = {it["after"]["location"]["line"]: it["change_bytes"] for it in process["at_peak"] if it["change_bytes"]}
    assert changed == {line("activations"): 3 * (14 - 40) * MIB} and process["sites"] == []
    rows = {(it["role"], it["part"]): it["after_bytes"] - it["before_bytes"] for it in process["shares_at_peak"]}
    assert rows.pop(("activations", "Step")) == 3 * (14 - 40) * MIB and list(rows.values()) == [0] * 5
    text = run.bare(CLI, "diff", *sides).stdout
    assert "compared at their peaks" in text
    assert re.search(r"at the peak, by role\n +-78.00MiB +120.00MiB +42.00MiB  activations in Step\n", text)
    assert f"float32[{14 * MIB // 4}], was float32[{40 * MIB // 4}]" in text
    assert re.search(rf"at the peak, by site\n +-78.00MiB +120.00MiB +42.00MiB  peaked.py:{line('activations')} ", text)


def test_a_report_from_before_peaks_is_not_said_to_have_had_nothing_at_its_peak(trained, run):
    sides = [FIXTURES / "schema-1.json", trained.folder / "whyoom-reports"]
    [process] = json.loads(run.bare(CLI, "diff", "--format", "json", *sides).stdout)["processes"]
    assert (process["at_peak"], process["shares_at_peak"], process["shares"]) == ([], [], [])
    assert "at their peaks" not in run.bare(CLI, "diff", *sides).stdout


def test_a_peak_from_before_roles_is_compared_only_by_site(trained, run):
    report = trained.report("exit")
    del report["peaks"][0]["shares"]
    (run.folder / "given.json").write_text(json.dumps(report))
    text = run.bare(CLI, "diff", "given.json", trained.folder / "whyoom-reports").stdout
    assert "at the peak, by site" in text and "by role" not in text


def test_a_peak_that_was_passed_before_a_kill_is_not_compared(trained, run):
    report = trained.report("exit")
    devices = [report["devices"][0] | {"peak_in_use_bytes": 900 * MIB}]
    later = {"seconds": report["seconds"] + 5, "unix_time_ms": report["unix_time_ms"] + 5000}
    killed = report | later | {"trigger": "killed", "peaks": [], "devices": devices}
    for reports, is_compared in [([], True), ([killed], False)]:
        (run.folder / "given.json").write_text(json.dumps([report | {"trigger": "signal"}, *reports]))
        printed = run.bare(CLI, "diff", "--format", "json", "given.json", trained.folder / "whyoom-reports")
        assert bool(json.loads(printed.stdout)["processes"][0]["at_peak"]) == is_compared


def test_a_check_names_the_sites_at_the_peak_and_not_only_those_that_passed_the_budget(run):
    result = run.bare(CLI, "check", "--max-peak", "50MiB", "--", run.program(NATIVE), "spike")
    weights, scratch = (f"native.c:{line_of(NATIVE, f'// {name}')} " for name in ["weights", "scratch"])
    assert f"It passed 50.00MiB with 80.00MiB taken at {weights}" in result.stderr
    assert re.search(rf"The peak came .* at {scratch}(.*\n)+ +30.00MiB +1  {scratch}", result.stderr)
    assert "The memory was for" not in result.stderr


def test_a_check_says_what_the_memory_at_the_peak_was_for(run):
    result = run.bare(CLI, "check", "--max-peak", "200MiB", "--", pytorch(), PROGRAMS / JOB, "40")
    rows = r" +120.00MiB  activations in Step +float32\[10485760\]\n +60.00MiB  activations"
    assert result.status == 1 and re.search(f"The memory was for:\n{rows}", result.stderr), result.stderr


def test_the_screen_at_exit_is_about_the_device_with_the_highest_peak(run):
    text = """def take(mib):
    address = new()
    cuda.cudaMalloc(ctypes.byref(address), mib << 20)
    return address
take(5)
cuda.cudaSetDevice(1)
cuda.cudaFree(take(300))
"""
    result = run(python("3.12"), "-c", CUDA + text, WHYOOM_AT_EXIT=1, SIM_DEVICES=2)
    peaks = result.report("exit")["peaks"]
    assert [(peak["device"], peak["bytes"]) for peak in peaks] == [(0, 5 * MIB), (1, 300 * MIB)]
    assert "The peak of 300.00MiB on GPU 1" in result.stderr and "5.00MiB on GPU 0" in result.stderr


def test_a_job_that_ends_at_its_peak_has_one_table(run):
    result = run(python("3.12"), "-c", CUDA + "cuda.cudaMalloc(ctypes.byref(new()), 7 << 20)", WHYOOM_AT_EXIT=1)
    assert "The peak of 7.00MiB" in result.stderr and result.stderr.count("count  site") == 1


def test_the_modules_report_has_a_peak_that_is_past(run):
    text = """import whyoom
address = new()
cuda.cudaMalloc(ctypes.byref(address), 9 << 20)
cuda.cudaFree(address)
report = whyoom.report()
[peak] = report.data["peaks"]
print(peak["sites"][0]["bytes"], "9.00MiB in 1 chunk" in report.log, "At the peak of 9" in report.html)
"""
    result = run(python("3.12"), "-c", CUDA + text, PYTHONPATH=ROOT / "python")
    assert result.stdout == f"{9 * MIB} True True\n", result.stderr


def test_of_very_many_sites_the_smallest_stand_together_and_the_sum_is_exact(run):
    lines = [f"all.append(new()); cuda.cudaMalloc(ctypes.byref(all[-1]), {size})" for size in range(1, 3001)]
    (run.folder / "many.py").write_text("\n".join([CUDA, "all = []", *lines, "for it in all: cuda.cudaFree(it)"]))
    result = run(python("3.12"), "many.py", WHYOOM_AT_EXIT=1, SIM_MIB=16384)
    report = result.report("exit")
    [peak] = report["peaks"]
    rest, *listed = peak["sites"]
    assert [site["bytes"] for site in listed] == list(range(3000, 2800, -1))
    assert (rest["location"]["file"], rest["bytes"], rest["count"]) == ("<the smallest sites>", sum(range(2801)), 2800)
    assert len(report["stacks"]) < 250


def test_a_peak_that_refers_to_no_stack_is_damage(trained, run):
    report = trained.report("exit")
    report["peaks"][0]["stack"] = len(report["stacks"])
    (run.folder / "given.json").write_text(json.dumps(report))
    result = run.bare(CLI, "report", "given.json")
    assert result.status == 1 and "refers to a stack that it does not have" in result.stderr
