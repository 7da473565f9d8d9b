"""The Python module, and frames in cells, in a real IPython kernel."""

import json
import re
from html.parser import HTMLParser
from textwrap import dedent

import pytest
from dev.cache import ROOT
from dev.packages import python, pytorch, site_packages
from dev.users import notebook
from harness import CLI, MIB, PROGRAMS

MODULE = ROOT / "python"
# The kernel forwards the process's stderr on a thread, so it may reach a later cell. notebook.py waits for this.
LET_STDERR_ARRIVE = "import os; _ = os.write(2, b'end of stderr\\n')"
CUDA = """
import ctypes
cuda = ctypes.CDLL("libcudart.so.13")
def take(mib):
    address = ctypes.c_void_p()
    cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(mib << 20))
    return address
"""


@pytest.fixture
def in_jupyter(run, monkeypatch):
    # Under pytest, ipykernel would leave descriptor 2 alone.
    places = {name: run.folder / "jupyter" for name in ["JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]}

    def start(*command):
        monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)
        path = f"{CLI.parent}:{notebook().parent}:/usr/bin:/bin"
        result = run.bare(*command, PYTHONPATH=f"{MODULE}:{site_packages(pytorch())}", PATH=path, **places)
        assert result.status == 0, result.stderr
        return result

    return start


def cells(in_jupyter, *launcher, kernel="python3", **texts):
    """What each cell gave, by name."""
    sources = [dedent(text).strip() for text in texts.values()]
    result = in_jupyter(*launcher, notebook(), PROGRAMS / "notebook.py", kernel, *sources)
    return dict(zip(texts, json.loads(result.stdout))), result


def frame_of(markup):
    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    tags = []
    Parser().feed(markup)
    [(tag, attributes)] = tags
    assert tag == "iframe"
    return attributes


def test_a_notebook_that_leaks_is_told_its_cells_and_can_ask_what_has_piled_up(run, in_jupyter):
    gave, result = cells(
        in_jupyter,
        *[CLI, "run", "--growth", "off"],
        define="""
            kept = []
            def step():
                kept.append(torch.empty(1 << 20, device="cuda") + 1)  # </iframe>"
        """,
        load="import torch; old = [torch.empty(1 << 21, device='cuda') for _ in range(2)]",
        fail="while True:\n    step()",
        wait=LET_STDERR_ARRIVE,
        report="import whyoom; report = whyoom.report(); report",
        save="report.save('now.json'); report.save('now.html')",
        mark="kept.clear(); whyoom.mark('clean'); before = torch.cuda.memory_allocated()",
        pile="old.pop(); passing = torch.empty(99, device='cuda'); del passing\nfor _ in range(5): step()",
        since="pile = whyoom.since('clean'); pile",
        figures="pile.bytes, pile.growth_bytes == torch.cuda.memory_allocated() - before, pile.sites[0].count",
    )
    assert [name for name, cell in gave.items() if "error" in cell] == ["fail"]
    assert "OutOfMemoryError" in gave["fail"]["error"]
    line = 'kept.append(torch.empty(1 << 20, device="cuda") + 1)  # </iframe>"'

    # Nothing had imported the module by then.
    screen = gave["fail"]["stderr"] + gave["wait"]["stderr"]
    assert re.search(r"out of memory .* at Cell In\[1\]:3 in step", screen), screen
    assert f"\n    {line}\n" in screen and re.search(r"held by +kept", screen) and "ipykernel_" not in screen
    report = result.report("oom")
    assert report["findings"][0]["location"] == {"file": "Cell In[1]", "line": 3, "function": "step", "source": line}
    assert {"file": "Cell In[3]", "line": 2, "function": "<module>", "source": "step()"} in report["frames"]
    assert [path.name[-8:] for path in result.files("*.json")] == ["oom.json"]

    assert "memory now" in gave["report"]["text/plain"] and re.search(r"held by +kept", gave["report"]["text/plain"])
    frame = frame_of(gave["report"]["text/html"])
    assert frame["sandbox"] == "allow-scripts" and "Cell In[1]" in frame["srcdoc"]
    assert frame["srcdoc"] == (run.folder / "now.html").read_text()
    assert run.bare(CLI, "report", "now.json", "--format", "html").stdout.strip() == frame["srcdoc"].strip()

    assert gave["figures"]["text/plain"] == f"({20 * MIB}, True, 5)"
    assert gave["since"]["text/plain"].splitlines() == [
        "Since 'clean', 20.00MiB has been made on the GPU and is still alive. In use: 16.00MiB then, 28.00MiB now.",
        "",
        "      live  count  site",
        "  20.00MiB      5  Cell In[1]:3 in step, float32[1048576]",
        f"                     {line}",
    ]


def test_without_the_preload_it_says_how_to_get_it_and_that_works(in_jupyter):
    gave, _ = cells(in_jupyter, asked="import whyoom; print(whyoom.is_watched()); whyoom.report()")
    assert gave["asked"]["stdout"] == "False\n" and "whyoom run -- jupyter lab" in gave["asked"]["error"]
    advice = gave["asked"]["error"].splitlines()[-1]
    in_jupyter("sh", "-c", advice)

    # This failure is reported with no GIL, and is the first call for memory.
    gave, result = cells(
        in_jupyter,
        kernel="whyoom",
        define=CUDA,
        fail="small = 1\ntake(4096)",
        wait=LET_STDERR_ARRIVE,
        captured="%%capture\nfirst = cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), 2 << 20)",
        borrowed="second = cuda.cudaMalloc(ctypes.byref(ctypes.c_void_p()), 1 << 20)",
        again=CUDA,
        more="take(3)",
        sites="""
            import whyoom
            [(site["location"]["file"], site["location"]["source"][:6]) for site in whyoom.report().data["sites"]]
        """,
    )
    screen = gave["fail"]["stderr"] + gave["wait"]["stderr"]
    assert "at Cell In[1]:5 in take\n    cuda.cudaMalloc(ctypes.byref(address)" in screen
    assert result.report("oom")["request"]["bytes"] == 4096 * MIB
    again, captured, borrowed = eval(gave["sites"]["text/plain"])
    assert (again, borrowed) == (("Cell In[6]", "cuda.c"), ("Cell In[5]", "second"))
    assert captured[1] == "first " and captured[0] != borrowed[0]


SCRIPT = f"""
import whyoom
def refusal(call):
    try:
        call()
    except Exception as error:
        print(type(error).__name__, error)
refusal(whyoom.since)
print("No use of CUDA" in whyoom.report().summary, whyoom.mark("start").in_use_bytes, whyoom.since().sites)
{CUDA}
early = take(10)
whyoom.mark("middle")
take(3), take(4)
cuda.cudaFree(early)
cuda.cudaMallocHost(ctypes.byref(ctypes.c_void_p()), 1 << 20)
for pile in whyoom.since("start"), whyoom.since():
    print(pile.bytes >> 20, pile.growth_bytes >> 20, [(site.memory, site.count) for site in pile.sites])
refusal(lambda: whyoom.since("end"))
refusal(lambda: whyoom.report().save("report.pdf"))
"""


@pytest.mark.parametrize("version", ["3.9", "3.14t"])
def test_the_module_works_in_a_script_and_leaves_no_file(each_build, version):
    result = each_build(python(version), "-c", SCRIPT, PYTHONPATH=MODULE)
    assert result.stdout.splitlines() == [
        'LookupError there is no mark yet: call whyoom.mark("name") first',
        "True 0 ()",
        "7 7 [('device', 2), ('pinned', 1)]",
        "7 -3 [('device', 2), ('pinned', 1)]",
        "LookupError there is no mark named 'end', only 'start', 'middle'",
        "ValueError cannot tell a format from 'report.pdf': end it in .html, .json or .log",
    ], result.stderr
    assert result.is_silent()


def test_a_library_that_has_stepped_aside_gives_an_error_and_no_stale_figures(run):
    script = CUDA + "take(1); import whyoom; whyoom.report()"
    result = run(python("3.12"), "-c", script, PYTHONPATH=MODULE, WHYOOM_FAULT="ledger")
    assert "NotWatchedError: whyoom cannot answer" in result.stderr
