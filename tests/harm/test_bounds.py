"""A report takes little RAM and little disk whatever the job is like, and its totals stay exact."""

import pytest
from dev.packages import pytorch
from harness import MIB, PROGRAMS, frames, pool


def vast(run, name, size):
    return run(pytorch(), PROGRAMS / "pytorch/vast.py", name, str(size), WHYOOM_GROWTH="off", WHYOOM_HOLDER="on")


@pytest.mark.parametrize(("name", "size", "chunks"), [("deep", 5000, 5001), ("many_lines", 30_000, 30_000)])
@pytest.mark.wide_after(1)
def test_deep_stacks_and_many(run, name, size, chunks):
    result = vast(run, name, size)
    report = result.report("oom")
    assert MIB < int(result.stdout) < 128 * MIB and sum(path.stat().st_size for path in result.files()) < 24 * MIB
    assert sum(site["count"] for site in report["sites"]) == chunks
    assert sum(site["bytes"] for site in report["sites"]) == pool(report, "pytorch")["in_use_bytes"] == 512 * chunks
    assert frames(report, report["request"]["stack"], "python")[-1]["function"] == "<module>"
    assert "All totals are exact" in report["notes"][0]


@pytest.mark.wide
def test_of_many_caught_ooms_few_are_reported_and_the_fatal_one_always(run):
    result = vast(run, "many_sizes", 1000)
    last = result.reports("oom")[-1]
    assert (last["request"]["bytes"], last["request"]["outcome"]) == (9000 * MIB, "fatal")
    assert "earlier OOMs had no report" in last["notes"][-1] and result.stderr.count("\n") < 80


@pytest.mark.parametrize("mib", [4, 60, 200])
@pytest.mark.wide_after(1)
def test_a_report_that_has_no_room_is_skipped_and_the_next_is_made(run, mib):
    result = vast(run, "with_little_room", mib)
    assert result.status == 0 and result.reports("oom")[-1]["request"]["bytes"] == 5000 * MIB, result.stderr
    assert len(result.reports("oom")) == 2 - ("a report is skipped" in result.stderr)
