"""The exports, each read by the program that it is for."""

import base64
import json
import pickle
import re
import subprocess
from collections import Counter
from html.parser import HTMLParser

import pytest
from dev.consumers import gfm, go
from dev.packages import pytorch, tensorflow
from harness import CLI, FIXTURES, MIB, PROGRAMS, line_of

OOM, KILLED = FIXTURES / "schema-1.json", FIXTURES / "schema-1.state"
SNAPSHOT = "formats/snapshot.py"


def export(run, form, path="whyoom-reports", status=0):
    done = subprocess.run([CLI, "report", path, "--format", form], cwd=run.folder, capture_output=True, timeout=60)
    assert done.returncode == status and not (status and done.stdout), done.stderr
    return done.stderr.decode() if status else done.stdout


def saved(run, form, path="whyoom-reports", name="ours"):
    file = run.folder / f"{name}.{form}"
    file.write_bytes(export(run, form, path))
    return file


def views(run, *files):
    result = run.bare(pytorch(), PROGRAMS / "formats/viewer.py", *files)
    assert result.status == 0, result.stderr
    return json.loads(result.stdout).values()


def pprof(file, *options):
    if not go():
        pytest.skip("pprof needs micromamba or Go")
    done = subprocess.run([go(), "tool", "pprof", *options, file], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0 and "rror" not in done.stderr, done.stderr
    return done.stdout


def top(file, *options):
    """The flat value of each name in pprof's table."""
    text = pprof(file, "-top", "-unit=B", "-nodefraction=0", *options)
    return {name: int(flat) for flat, name in re.findall(r"^ *([1-9]\d*)B? +\S+% +\S+% +\S+ +\S+% +(.*)$", text, re.M)}


def segments(snapshot):
    def block(it):
        return it["address"], it["size"], it["state"], it["frames"] if it["state"] != "inactive" else None

    keys = ["device", "address", "total_size", "allocated_size", "active_size"]
    return sorted(([it[key] for key in keys], list(map(block, it["blocks"]))) for it in snapshot["segments"])


def folded(lines):
    """The bytes of each stack in the input of a flame graph, without the padding that only PyTorch knows of."""
    totals, last = Counter(), ""
    for stack, size in (line.rsplit(" ", 1) for line in lines.splitlines()):
        stack = re.sub(r";inactive;.*", ";inactive", last if "active_allocated;<gaps>" in stack else stack)
        totals[stack] += int(size)
        last = stack
    return totals


def test_expandable_segments_are_those_of_pytorchs_own_snapshot(run):
    run(pytorch(), PROGRAMS / SNAPSHOT, SIM_DEVICES=2, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    theirs = pickle.loads((run.folder / "theirs.pickle").read_bytes())
    assert segments(pickle.loads(export(run, "pytorch"))) == segments(theirs)


@pytest.mark.wide
def test_pytorchs_viewer_and_pprof_show_what_pytorch_itself_recorded(run):
    result = run(pytorch(), PROGRAMS / SNAPSHOT, SIM_DEVICES=2)
    stats, files = json.loads(result.stdout), [saved(run, "pytorch"), run.folder / "theirs.pickle"]
    ours, theirs = (pickle.loads(file.read_bytes()) for file in files)
    assert segments(ours) == segments(theirs)
    assert files[0].stat().st_size < files[1].stat().st_size
    shown, expected = views(run, *files)
    reserved = sum(it["reserved_bytes.all.current"] for it in stats)
    assert f"total_reserved: {reserved / MIB:.1f}MiB" in shown["stats"]
    for name in ["memory", "segments", "compare"]:
        assert folded(shown[name]) == folded(expected[name]) and folded(shown[name]).total() == reserved
    [oom] = re.findall("raise OutOfMemoryError.*", expected["trace"])
    assert oom in shown["trace"] and len(re.findall(r"^\w+ = \w+\[", shown["trace"], re.M)) == 400
    for name in ["trace_plot", "segment_plot"]:
        [embedded] = re.findall('"base64": "(.*?)"', shown[name])
        assert pickle.loads(base64.b64decode(embedded)) == ours

    profile, made = saved(run, "pprof"), f"tensor {PROGRAMS / SNAPSHOT}:{line_of(SNAPSHOT, '# made')}"
    for device, it in enumerate(stats):
        assert top(profile, "-lines", f"-tagfocus=memory=GPU {device}") == {made: it["allocated_bytes.all.current"]}
    assert top(profile, "-sample_index=gpu_objects") == {"tensor": 400}
    assert top(profile, "-hide=tensor") == {"<module>": sum(it["allocated_bytes.all.current"] for it in stats)}


def test_an_async_pool_is_a_profile_and_no_snapshot(run):
    job = "import torch; kept = torch.empty(3 << 20, device='cuda'); torch.empty(1 << 40, device='cuda')"
    run(pytorch(), "-c", job, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert "cudaMallocAsync" in export(run, "pytorch", status=1)
    assert top(saved(run, "pprof")) == {"<module>": 12 * MIB}


@pytest.mark.wide
def test_tensorflows_pool_native_regions_and_schema_1_are_exported(run):
    result = run(tensorflow(), PROGRAMS / "pools/tensorflow_traffic.py", SIM_MIB=2072, WHYOOM_DIR="tensorflow")
    in_use = json.loads(result.stdout)["current"]
    run(run.program("budget/native.c"), "spike", WHYOOM_WATERMARK="100MiB", WHYOOM_DIR="regions")
    paths = {"tensorflow": "tensorflow", "native": "regions", "old": OOM}
    bfc, native, old = views(run, *(saved(run, "pytorch", path, name) for name, path in paths.items()))
    assert "total_reserved: 512.0MiB" in bfc["stats"] and "first/product" in bfc["memory"]
    live = sum(size for stack, size in folded(bfc["memory"]).items() if "active_allocated" in stack)
    assert live == in_use == sum(top(saved(run, "pprof", "tensorflow"), "-ignore=^cudaMalloc$").values())
    assert "total_allocated: 110.0MiB" in native["stats"]
    assert f"native.c:{line_of('budget/native.c', '// weights')}:spike {80 * MIB}" in native["memory"]
    assert top(saved(run, "pprof", "regions")) == {"spike": 110 * MIB}
    assert "total_reserved: 80.0MiB" in old["stats"] and "train.py:4:<module>" in old["memory"]
    assert sum(top(saved(run, "pprof", OOM)).values()) == 80 * MIB


def test_a_report_on_host_ram_is_a_profile_with_true_totals_and_no_snapshot(run):
    assert "on host RAM" in export(run, "pytorch", KILLED, status=1)
    [report], [gpu] = json.loads(export(run, "json", KILLED)), json.loads(OOM.read_text())["devices"]
    smallest = report["sites"].pop()
    gpu["pools"][0] |= {"regions": [], "chunks": []}
    (run.folder / "cut.json").write_text(json.dumps(report | {"devices": [gpu]}))
    profile = saved(run, "pprof", "cut.json")
    flat = top(profile)
    assert sum(flat.values()) == report["host"]["estimated_bytes"] and flat["(smaller sites)"] == smallest["bytes"]
    assert top(profile, "-sample_index=gpu_space") == {"(smaller sites)": 80 * MIB}
    assert "estimates" in pprof(profile, "-comments")


def test_a_process_that_holds_nothing_is_an_empty_profile_and_no_snapshot(run):
    run(run.program("budget/native.c"), "steady", WHYOOM_AT_EXIT=1)
    assert "held no GPU memory" in export(run, "pytorch", status=1)
    assert "of 0 total" in pprof(saved(run, "pprof"), "-top")


class Page(HTMLParser):
    """What GitHub's parser makes of the Markdown, with raw HTML let through."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.code, self.prose, self.in_code = [], [], "", False
        render = "github_flavored_markdown_to_html(sys.stdin.read(), Options.CMARK_OPT_UNSAFE)"
        command = [gfm(), "-X", "utf8", "-c", f"import sys; from cmarkgfm import *; print({render})"]
        self.feed(subprocess.run(command, input=markdown, capture_output=True, check=True).stdout.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.in_code = tag == "code"
        self.code += [""] * self.in_code

    def handle_endtag(self, tag):
        self.in_code = False

    def handle_data(self, data):
        if self.in_code:
            self.code[-1] += data
        else:
            self.prose += data


def with_text(run, text):
    """The page for two ranks' reports in which everything that a job can name has this text."""
    report = json.loads(OOM.read_text())
    location = {"file": f"/srv/{text.replace('/', '')}.py", "line": 4, "function": text, "source": text}
    report["frames"] = [location] * len(report["frames"])
    report["sites"][0]["location"] = report["request"]["location"] = location
    words = dict.fromkeys(["cause", "holder", "evidence", "fix"], text)
    report["findings"] = [words | {"confidence": "certain", "location": location, "bytes": 1}]
    report["notes"], report["version"], report["devices"][0]["name"] = [text], text, text
    ranks = [report | {"process": {"host": text, "pid": rank, "rank": rank, "command": [text]}} for rank in (0, 1)]
    (run.folder / "ranks.json").write_text(json.dumps(ranks))
    return Page(export(run, "markdown", "ranks.json"))


@pytest.mark.parametrize(
    "text",
    [
        "a | b || c",
        "a \\| b \\\\| c \\",
        "`a` ``b`` ```",
        "````",
        "<b>x</b> </details> <!-- &amp;",
        "**a** _b_ [c](d) ![e](f) ~~g~~ www.example.com @me #1 $x$ é",
        "a\n```\n\n# b\r- c\x1b[2J",
    ],
)
def test_the_jobs_own_text_stays_text_in_markdown(run, text):
    page, plain = with_text(run, text), with_text(run, "plain")
    assert (page.tags, page.prose) == (plain.tags, plain.prose) and "plain" not in plain.prose
    # The command, the two hosts, the device, the version, and the source line in the table.
    assert page.code.count(re.sub("[\n\r\x1b]", "\ufffd", text)) == 6


def test_markdown_has_the_failure_the_sites_and_the_stack(run):
    page = Page(export(run, "markdown", OOM))
    assert "GPU 0 is out of memory" in page.code[0] and "/srv/job/train.py:4 in <module>" in page.code[-1]
    assert page.tags.count("td") == 5 and "80.00MiB\n2\nGPU 0" in page.prose
    killed = Page(export(run, "markdown", KILLED))
    assert "host-leak" in killed.code[0] and "about 154.01MiB" in killed.prose


def test_markdown_has_what_is_live_and_to_come_by_role(run):
    report = json.loads(OOM.read_text())
    part = "<b>a</b> | @me"
    report["devices"][0]["shares"] = [
        {"role": "activations", "part": part, "bytes": 80 << 20, "tensor": "int8[4, 5]", "to_come_bytes": 3 << 30},
        {"role": "gradients", "part": None, "bytes": 0, "tensor": None, "to_come_bytes": 1 << 30},
    ]
    (run.folder / "given.json").write_text(json.dumps(report))
    page = Page(export(run, "markdown", "given.json"))
    assert "80.00MiB\n3.00GiB\nactivations" in page.prose and "-\n1.00GiB\ngradients" in page.prose
    assert {part, "int8[4, 5]"} <= set(page.code) and "b" not in page.tags and "@me" not in page.prose


def test_markdown_of_a_large_job_fits_in_an_issue(run):
    report = json.loads(OOM.read_text())
    report["sites"] *= 100
    report["stacks"] = [stack | {"python": stack["python"] * 100} for stack in report["stacks"]]
    process = {"host": "node", "command": ["python", "x" * 70_000]}
    ranks = [report | {"process": process | {"pid": rank, "rank": rank}} for rank in range(64)]
    (run.folder / "ranks.json").write_text(json.dumps(ranks))
    text = export(run, "markdown", "ranks.json").decode()
    assert len(text) < 65_536 and "And 80 smaller sites." in text and "And 47 more processes." in text
