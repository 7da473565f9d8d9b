"""Memory over time, as the page draws it."""

from dev.packages import pytorch
from harness import MIB, PROGRAMS, line_of
from jobs import LEAKS, marked, started


def by_line(timeline):
    return {band["location"]["line"]: band["bytes"] for band in timeline["sites"] if band["location"]}


def test_a_devices_timeline_has_the_leak_the_spike_and_pytorchs_own_figures(run):
    source = "pytorch/phases.py"
    result = run(pytorch(), PROGRAMS / source)
    report = result.report("oom")
    [timeline] = report["timelines"]
    assert [timeline["total_bytes"][-1], max(timeline["peak_bytes"])] == list(map(int, result.stdout.split()))
    assert 50 < len(timeline["seconds"]) <= 129
    assert timeline["seconds"] == sorted(timeline["seconds"]) and timeline["seconds"][-1] == report["seconds"]
    weights, leak = (by_line(timeline)[line_of(source, f"# {name}")] for name in ["weights", "leak"])
    assert set(weights) == {100 * MIB}
    assert leak == sorted(leak) and (leak[0], leak[-1]) == (0, 400 * MIB) and len(set(leak)) > 50
    assert [sum(moment) for moment in zip(*by_line(timeline).values())] == timeline["total_bytes"]


def test_native_stacks_through_one_line_are_one_band(run):
    [timeline] = run(run.program("rank.c"), "0:100", "0:200", "0:2000").report("oom")["timelines"]
    assert {line: held[-1] for line, held in by_line(timeline).items()} == {line_of("rank.c", "// take"): 300 * MIB}


def test_a_killed_job_has_the_timeline_of_its_host_ram(run):
    with started(run, pytorch(), LEAKS, "buffers") as job:
        report = job.grown_to(300).kill()
    [timeline] = report["timelines"]
    assert timeline["memory"] == "host" and timeline["total_bytes"][-1] == report["host"]["resident_bytes"]
    leak = by_line(timeline)[marked(LEAKS, "buffers")]
    assert leak[0] < 150 * MIB and leak[-1] > 220 * MIB and len(set(leak)) > 4
