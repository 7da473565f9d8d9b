"""`whyoom diff`, on real runs of a job before and after its text is changed."""

import json
import os
import re
import shutil
import subprocess

import pytest
from dev.packages import pytorch
from harness import CLI, FIXTURES, MIB, PROGRAMS, line_of

OOM, KILLED = FIXTURES / "schema-1.json", FIXTURES / "schema-1.state"
NATIVE = "budget/native.c"

BEFORE = """import torch
weights = torch.empty(40 << 20, dtype=torch.uint8, device="cuda")
table = torch.empty(8 << 20, dtype=torch.float32, device="cuda")
kept = []
for step in range(100):
    kept.append(torch.zeros(20 << 20, dtype=torch.uint8, device="cuda"))
"""
AFTER = """import os

import torch
mask = torch.ones(2 << 20, dtype=bool, device=0)
weights = torch.empty(40 << 20, dtype=torch.uint8, device="cuda")
table = torch.empty(8 << 20, dtype=torch.float16, device="cuda")
kept = []
for step in range(100):
    del kept[:-1]
    kept.append(torch.zeros(20 << 20, dtype=torch.uint8, device="cuda"))
torch.empty(1 << 40, device="cuda")
"""


def diff(run, *arguments):
    result = run.bare(CLI, "diff", *arguments)
    assert (result.status, result.stderr) == (0, "")
    return result.stdout


def compared(run, *paths):
    return json.loads(diff(run, "--format", "json", *paths))


def by_line(changes):
    def line(side):
        return side and side["location"]["line"]

    return {(line(it["before"]), line(it["after"])): it["change_bytes"] for it in changes}


def written(run, name, *reports):
    (run.folder / name).write_text(json.dumps(reports))
    return name


def rank(number, size=80 * MIB, pid=None, time=0):
    report = json.loads(OOM.read_text())
    report["process"] |= {"rank": number, "pid": pid or 100 + number}
    report["sites"][0]["bytes"] = size
    report["devices"][0]["uuid"] += str(number)
    report["unix_time_ms"] += time
    return report


def with_shares(run, name, *rows):
    """Each row is a role, a part, the MiB that are live, and perhaps those to come."""
    report = json.loads(OOM.read_text())
    report["devices"][0]["shares"] = [
        {"role": role, "part": part, "bytes": mib * MIB, "tensor": None, "to_come_bytes": sum(to_come) * MIB}
        for role, part, mib, *to_come in rows
    ]
    return written(run, name, report)


def by_part(shares):
    return {(it["role"], it["part"]): (it["before_bytes"] // MIB, it["after_bytes"] // MIB) for it in shares}


def test_sites_are_followed_through_a_fix_and_into_another_checkout(run):
    for name, text in {"old": BEFORE, "new/er": AFTER}.items():
        (run.folder / name).mkdir(parents=True)
        (run.folder / name / "train.py").write_text(text)
        run(pytorch(), run.folder / name / "train.py", WHYOOM_DIR=f"{name}/reports", WHYOOM_AT_EXIT=1)
    [process] = compared(run, "old", "new")["processes"]
    # What is left of 1,024 MiB after the context and the two other tensors has room for 46.
    leak = (2 - 46) * 20 * MIB
    assert by_line(process["sites"]) == {(6, 10): leak, (3, 6): -16 * MIB, (None, 4): 2 * MIB, (2, 5): 0}
    assert list(by_line(process["growth"])) == [(6, None)]
    assert by_line(process["highest"])[3, 6] == -16 * MIB
    text = diff(run, "old", "new")
    assert re.search("Cause before: .*accumulating-tensors at train.py:6", text)
    assert re.search(r"-880.00MiB +920.00MiB +40.00MiB  train.py:10 in <module>, was line 6\n", text)
    assert re.search(r"- table = .*float32.*\n +\+ table = .*float16", text) and "at 1 unchanged site" in text
    assert re.search(r"-14.00MiB +at 2 other sites", diff(run, "--top", "1", "old", "new"))


def test_a_rebuilt_native_program_is_compared_by_its_lines(run):
    (run.folder / "budget").mkdir()
    moved = run.folder / "budget/native.c"
    text = (PROGRAMS / NATIVE).read_text().replace("../common.h", str(PROGRAMS / "common.h"))
    moved.write_text("\n\n\n" + text.replace("30 * MIB", "50 * MIB"))
    for name, source in {"a": NATIVE, "b": moved}.items():
        run(run.program(source), "spike", WHYOOM_DIR=name, WHYOOM_WATERMARK="100MiB")
    [process] = compared(run, "a", *run.folder.glob("b/*.log"))["processes"]
    weights, scratch = (line_of(NATIVE, f"// {name}") for name in ["weights", "scratch"])
    assert by_line(process["sites"]) == {(scratch, scratch + 3): 20 * MIB, (weights, weights + 3): 0}
    peak = {"memory": "device", "device": 0, "figure": "peak", "before_bytes": 110 * MIB, "after_bytes": 130 * MIB}
    assert process["totals"][0] == peak


def test_a_leak_that_was_freed_before_the_exit_still_shows(run):
    program = run.program(NATIVE)
    for name in ["seldom", "steady"]:
        run(program, name, WHYOOM_DIR=name, WHYOOM_AT_EXIT=1, WHYOOM_WATERMARK="2MiB")
    [process] = compared(run, "seldom", "steady")["processes"]
    assert by_line(process["growth"]) == {(line_of(NATIVE, "// kept"), None): -8 * MIB}
    assert (process["before"]["trigger"], process["sites"]) == ("exit", [])
    assert [process["totals"][0][f"{side}_bytes"] for side in ["before", "after"]] == [11 * MIB, MIB]


def test_ranks_go_with_ranks_and_those_that_changed_alike_are_shown_once(run):
    before = written(run, "a.json", rank(0), rank(1), rank(2), rank(3))
    after = written(run, "b.json", rank(2, pid=7), rank(1, 90 * MIB, pid=8), rank(0, pid=9), rank(4))
    changes = {it["after"]["process"]["rank"]: by_line(it["sites"]) for it in compared(run, before, after)["processes"]}
    assert changes == {0: {(4, 4): 0}, 1: {(4, 4): 10 * MIB}, 2: {(4, 4): 0}}
    text = diff(run, before, after)
    assert text.count("Before") == 2 and "The same in rank 2 (pid 7)" in text
    assert "Only before: rank 3 (pid 103)\nOnly after: rank 4 (pid 104)" in text


def test_the_newest_run_in_a_folder_is_the_one_compared(run):
    after = written(run, "b.json", rank(0, MIB, pid=1), rank(0, 70 * MIB, pid=1, time=60_000))
    result = compared(run, written(run, "a.json", rank(0)), after)
    assert [by_line(it["sites"]) for it in result["processes"]] == [{(4, 4): -10 * MIB}]
    assert result["only_after"] == []


def test_two_ranks_on_different_gpus_can_be_compared(run):
    other = rank(1, 60 * MIB)
    other["devices"][0]["index"] = other["sites"][0]["device"] = 1
    [process] = compared(run, written(run, "a.json", rank(0)), written(run, "b.json", other))["processes"]
    assert by_line(process["sites"]) == {(4, 4): -20 * MIB} and {it["device"] for it in process["totals"]} == {1}


def test_a_site_that_a_report_does_not_cover_is_not_said_to_be_freed(run):
    [process] = compared(run, OOM, KILLED)["processes"]
    assert {it["memory"] for it in process["sites"]} == {"device", "host"}
    assert {it["change_bytes"] for it in process["sites"]} == {None}
    text = diff(run, OOM, KILLED)
    assert "different triggers" in text and re.search(r"\? +80.00MiB not observed  train.py:4", text)


def test_two_ooms_are_compared_by_role_and_part_with_what_was_to_come(run):
    mlp, attention = "model.layers[*].mlp", "model.layers[*].self_attn"
    weights = ("weights", None, 20)
    rows = [weights, ("activations", mlp, 30, 90), ("activations", attention, 30), ("logits", None, 0, 7)]
    before = with_shares(run, "a.json", *rows)
    after = with_shares(run, "b.json", weights, ("activations", mlp, 50, 10))
    [process] = compared(run, before, after)["processes"]
    same = {("weights", None): (20, 20), ("activations", attention): (30, 0)}
    assert by_part(process["shares"]) == same | {("activations", mlp): (30, 50)}
    assert by_part(process["shares_of_step"]) == same | {("activations", mlp): (120, 60), ("logits", None): (7, 0)}
    text = diff(run, before, after)
    assert re.search(rf"to come, by role\n +-60.00MiB +120.00MiB +60.00MiB  activations in {re.escape(mlp)}\n", text)
    assert re.search(r"\+20.00MiB +50.00MiB +70.00MiB  the rest", diff(run, "--top", "1", before, after))
    [process] = compared(run, before, with_shares(run, "unforeseen.json", weights))["processes"]
    assert process["shares"] and process["shares_of_step"] == []


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"model.mlp": 50, "Head": 30}, {"Mlp": 40, "Head": 40}, {None: (80, 80)}),
        ({None: 80}, {"Mlp": 70, None: 10}, {None: (80, 80)}),
        ({"model.mlp": 50, "head": 30}, {"model.module.mlp": 50, "head": 20}, {"head": (30, 20), None: (50, 50)}),
    ],
    ids=["path and class", "no names", "wrapped"],
)
def test_a_part_under_another_name_is_no_change(run, before, after, expected):
    sides = [
        with_shares(run, name, *(("activations", *row) for row in parts.items()))
        for name, parts in [("a.json", before), ("b.json", after)]
    ]
    [process] = compared(run, *sides)["processes"]
    assert by_part(process["shares"]) == {("activations", part): sizes for part, sizes in expected.items()}
    assert ("activations elsewhere" in diff(run, *sides)) == (len(expected) > 1)


def test_a_report_with_no_roles_is_not_said_to_have_had_nothing(run):
    newer = with_shares(run, "b.json", ("weights", None, 80))
    for sides in [(OOM, newer), (newer, OOM)]:
        assert compared(run, *sides)["processes"][0]["shares"] == []


def test_a_name_cannot_drive_the_terminal(run):
    report = rank(0)
    report["sites"][0]["location"] |= {"file": "\x1b[2J.py", "source": "\x1b]0;title\x07"}
    text = diff(run, OOM, written(run, "b.json", report))
    text += diff(run, *[with_shares(run, "c.json", ("activations", "\x1b[2Jmlp", 80))] * 2)
    assert "[2J.py" in text and "[2Jmlp" in text and "\x1b" not in text


@pytest.mark.parametrize(("path", "words"), [("absent", "absent: No such"), ("empty", "no reports in empty")])
def test_a_side_with_no_report_is_an_error_with_advice(run, path, words):
    (run.folder / "empty").mkdir()
    result = run.bare(CLI, "diff", OOM, path)
    assert (result.status, result.stdout) == (1, "") and words in result.stderr and "--at-exit" in result.stderr


def test_a_damaged_file_is_named_and_the_rest_are_compared(run):
    shutil.copy(OOM, run.folder)
    (run.folder / "cut.json").write_text(OOM.read_text()[:100])
    result = run.bare(CLI, "diff", OOM, ".")
    assert result.status == 1 and "cut.json: the file is truncated" in result.stderr and "unchanged" in result.stdout


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([CLI, "diff", OOM, KILLED], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
