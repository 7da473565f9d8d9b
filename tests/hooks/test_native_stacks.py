"""The native frames in a report are those that libgcc finds at the same call."""

import json
import subprocess
from pathlib import Path

import pytest
from dev.device import device
from dev.packages import pytorch, runtime_name
from harness import PROGRAMS, Runner, frames, pool

MOST_FRAMES = 512
# The number of allocations, and whether the shim needs libgcc for them.
SCENARIOS = {
    "ordinary": (12, False),
    "deep": (2, False),
    "small_threads": (50, False),
    "switched_stack": (14, False),
    "reloaded": (8, False),
    "reloaded_during_dlclose": (10, False),
    "handler": (12, True),
    "coroutine": (12, True),
    "generated": (6, True),
    "other_register": (6, True),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    builder = Runner(tmp_path_factory.mktemp("stacks"), Path())
    libraries = ["-Wl,--no-as-needed", "-lgcc_s", device() / runtime_name(13)]
    builder.compile("stacks/witness.c", "-O2", *libraries, name="libwitness.so")
    for name, frame in {"liba.so": 8, "libb.so": 72}.items():
        builder.compile("stacks/plugin.c", f'-DFRAME="{frame}"', name=name)
    for level in ["-O0", "-O2"]:
        builder.compile("stacks/frames.cpp", level, "-lstdc++", *libraries, name=f"frames{level}")
        tables = subprocess.check_output(["readelf", "--debug-dump=frames", builder.folder / f"frames{level}"])
        assert b"DW_CFA_def_cfa_expression (DW_OP_breg6" in tables, "no function realigns its stack as gcc used to"
    return builder.folder


def reported(report, stack):
    """Each frame's file and offset. A function that is inlined is listed just before the one that it is in."""
    found, before = [], None
    for index, frame in zip(report["stacks"][stack]["native"], frames(report, stack, "native")):
        place = [frame.get("module") and Path(frame["module"]).resolve(), frame["offset"]]
        if before != (index - 1, place):
            found.append(place)
        before = (index, place)
    return found


def compare(run, built, program, *arguments, **settings):
    """Returns the stacks that are live at exit, and whether the shim called on libgcc."""
    witness = built / "libwitness.so"
    result = run(program, *arguments, LD_PRELOAD=f"{run.shim} {witness}", WHYOOM_AT_EXIT=1, **settings)
    assert result.status == 0, result.stdout + result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    witnessed = {line[0]: line[1:] for line in lines if line != "libgcc"}

    def file(name):
        return name and (run.folder / (program if name == "exe" else name)).resolve()

    report, stacks = result.report("exit"), []
    for region in (region for each in report["devices"][0]["pools"] for region in each["regions"]):
        # cuBLAS has a runtime of its own, which no preload can come before.
        if report["stacks"][region["origin"]["stack"]]["library"].startswith("libcublas"):
            continue
        calls = witnessed[region["address"]]
        theirs = [[file(name), offset] for name, offset in calls if name not in [str(run.shim), str(witness)]]
        stacks.append(reported(report, region["origin"]["stack"]))
        assert stacks[-1] == theirs[:MOST_FRAMES]
    return stacks, "libgcc" in lines


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.wide_after(2)
def test_the_frames_are_libgccs_and_only_odd_ones_need_it(run, built, level, scenario):
    for name in ["liba.so", "libb.so"]:
        (run.folder / name).symlink_to(built / name)
    stacks, used_libgcc = compare(run, built, built / f"frames{level}", scenario)
    assert (len(stacks), used_libgcc) == SCENARIOS[scenario]


@pytest.mark.parametrize("each_build", ["debug"], indirect=True)
@pytest.mark.parametrize("scenario", ["small_threads", "handler"])
def test_the_frames_do_not_depend_on_inlining(each_build, built, scenario):
    stacks, used_libgcc = compare(each_build, built, built / "frames-O2", scenario)
    assert (len(stacks), used_libgcc) == SCENARIOS[scenario]


def test_pytorchs_frames_are_libgccs_without_its_help(run, built):
    job = pytorch(), PROGRAMS / "stacks/training.py"
    # A sample of the host heap may fall in a constructor of libnvrtc, whose rule only libgcc can judge.
    stacks, used_libgcc = compare(run, built, *job, PYTORCH_NO_CUDA_MEMORY_CACHING=1, WHYOOM_HOST=0)
    assert len(stacks) >= 20 and max(map(len, stacks)) >= 40 and not used_libgcc


def test_a_wrong_rule_ends_the_stack_and_not_the_job(each_build, built):
    result = each_build(built / "frames-O2", "wrong_rules", WHYOOM_AT_EXIT=1)
    assert result.status == 0
    report = result.report("exit")
    stacks = [frames(report, region["origin"]["stack"], "native") for region in pool(report, "unpooled")["regions"]]
    callers = [tuple(frame["function"] for frame in stack[1:]) for stack in stacks]
    assert sorted(callers) == sorted(2 * [("too_far",), ("in_place",), *3 * [("wild_rbp",), ("wild_return",)]])
