"""Every allocation is seen, once, however the client binds."""

import sys

import pytest
from dev.cache import ROOT
from dev.device import device
from dev.packages import runtime_name
from harness import CONTEXT, MIB, adds_up, live, pool

# 10 x 7 pairs of floats; 8 x 8 x 4 halves; the same with two more levels.
ARRAYS = [560, 512, 512 + 64 + 8]
ELSEWHERE = {(0, "cuda-async"): [3001, 3002], "pinned": [4001, 4002, 4003], "managed": [2001]}
WAYS = ["linked", "dlsym", "dlsym-default", "dlsym-next", "dlsym-self"]
WAYS += ["proc-address", "proc-address-v2", "proc-address-future", "entry-point", "entry-point-by-version"]
PER_THREAD = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"


@pytest.mark.parametrize("stream", [[], [PER_THREAD]], ids=["legacy", "per-thread"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.wide_after(2)
def test_the_drivers_family_is_seen(run, way, stream):
    result = run.unchanged(run.program("driver_family.c", *stream, major=12), way, WHYOOM_AT_EXIT=1)
    report = result.report("exit")
    assert live(report) == {(0, "unpooled"): sorted([1001, 3 * 1024, *ARRAYS, 2 * MIB, 4 * MIB]), **ELSEWHERE}
    assert [pool(report, name)["num_allocs"] for name in ["unpooled", "cuda-async"]] == [14, 4]
    [gpu] = report["devices"]
    assert adds_up(gpu)
    assert gpu["total_bytes"] - gpu["ledger"]["free_bytes"] == int(result.stdout)
    assert CONTEXT <= gpu["ledger"]["unattributed_bytes"] < CONTEXT + 2048


@pytest.mark.parametrize("stream", [[], [PER_THREAD]], ids=["legacy", "per-thread"])
@pytest.mark.parametrize("way", ["shared", "static", "dlopen"])
@pytest.mark.parametrize("major", [11, 12, 13])
@pytest.mark.wide_after(2)
def test_the_runtimes_family_is_seen(run, major, way, stream):
    options = {
        "shared": [device() / runtime_name(major)],
        "static": [device() / f"libcudart_static{major}.a", "-lstdc++"],
        "dlopen": [f'-DLIBRARY="{runtime_name(major)}"'],
    }[way]
    program = run.compile("runtime_family.c", *stream, *options, major=major)
    report = run.unchanged(program, WHYOOM_AT_EXIT=1).report("exit")
    assert live(report) == {(0, "unpooled"): sorted([1001, 3 * 1024, 10 * 512, *ARRAYS]), **ELSEWHERE}
    assert [pool(report, name)["num_allocs"] for name in ["unpooled", "cuda-async"]] == [12, 4]
    assert {1001, 3000, 1000} <= {chunk["requested_bytes"] for chunk in pool(report, "unpooled")["chunks"]}
    assert {site["location"]["function"] for site in report["sites"]} == {"make_one_of_each"}
    assert [share["library"] for share in report["devices"][0]["ledger"]["outside_pools"]] == [program.name]


SURVIVORS = {(1, "unpooled"): [100], (0, "cuda-async"): [200]}
EVERYTHING = SURVIVORS | {(0, "unpooled"): [300], "pinned": [400]}


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("device_reset", SURVIVORS),
        ("primary_reset", SURVIVORS),
        ("last_release", SURVIVORS),
        ("one_release_of_two", EVERYTHING),
        ("destroy_own_context", EVERYTHING),
        ("reset_beside_own_context", SURVIVORS | {(0, "unpooled"): [500]}),
        ("stream_of_another_device", {(1, "cuda-async"): [200]}),
    ],
)
def test_memory_follows_its_context_and_device(run, scenario, expected):
    result = run.unchanged(run.program("contexts.c"), scenario, SIM_DEVICES=2, WHYOOM_AT_EXIT=1)
    assert live(result.report("exit")) == expected


def test_the_simulated_device_is_as_strict_as_nvidias(run):
    assert run.bare(run.program("strict_device.c"), SIM_EVENT_QUERIES=2).stdout.splitlines() == [
        "before cuInit 3",
        "without a context 201",
        "a query makes a context of 24",
        "in a child 3",
        "the pool keeps 64",
        "event 600",
        "event 600",
        "event 0",
        "capture 901",
    ]


def test_the_simulated_device_is_not_taken_for_hardware(run):
    ask = "from dev.gpu import real_gpu; print(real_gpu())"
    assert run.bare(sys.executable, "-c", ask, PYTHONPATH=ROOT / "scripts").stdout == "None\n"
