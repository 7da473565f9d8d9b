"""The page, in a real Chromium. A console error, a dialog or any request fails the test that caused it."""

import copy
import html
import json
import re
import shutil

import pytest
import rehearsals
from dev import browser
from dev.cache import TARGET
from dev.packages import python, pytorch, tensorflow
from harness import CLI, FIXTURES, MIB, PROGRAMS, Runner, line_of
from jobs import LEAKS, started
from pages import FRAMES, colour_of, colours, pointed, style, text, use_everything

JOB, PEAKED = "pytorch/on_a_page.py", "pytorch/peaked.py"
WEIGHTS, PILE = (f"on_a_page.py:{line_of(JOB, mark)}" for mark in ["# weights", "# piles up"])
HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    "</noscript></style><!--<script>&amp;\"'`${alert(3)}\\",
]
UNSEEN = "\x1b\x07\x9b\u202e\u2066\u2028\u200f"


@pytest.fixture(scope="module")
def chromium():
    with browser.launched() as launched:
        yield launched


@pytest.fixture(scope="module")
def leak(tmp_path_factory):
    """The reports of a PyTorch job, oldest first: a warning, and its OOM."""
    run = Runner(tmp_path_factory.mktemp("leak"), TARGET / "release/libwhyoom.so")
    result = run(pytorch(), PROGRAMS / JOB, WHYOOM_WATERMARK="500MiB")
    return [result.report("watermark"), result.report("oom")]


@pytest.fixture(scope="module")
def peaked(tmp_path_factory):
    """The report at exit of a job that has a model."""
    run = Runner(tmp_path_factory.mktemp("peaked"), TARGET / "release/libwhyoom.so")
    return run(pytorch(), PROGRAMS / PEAKED, "40", WHYOOM_AT_EXIT=1).report("exit")


@pytest.fixture
def show(chromium, run):
    """Opens the page of a path, or of some reports."""
    contexts, faults = [], []

    def show(source="whyoom-reports", wrap=lambda text: text, **options):
        if isinstance(source, list):
            (run.folder / "given.json").write_text(json.dumps(source))
            source = "given.json"
        printed = run.bare(CLI, "report", "--format", "html", source)
        assert printed.status == 0, printed.stderr
        file = run.folder / "page.html"
        file.write_text(wrap(printed.stdout))
        contexts.append(chromium.new_context(offline=True, **({"viewport": {"width": 1100, "height": 2000}} | options)))
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("request", lambda request: request.url == file.as_uri() or faults.append(request.url))
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri())
        if options.get("java_script_enabled", True):
            page.evaluate(FRAMES)
        return page

    yield show
    for context in contexts:
        context.close()
    assert faults == []


def test_the_oom_and_its_cause_lead(show, leak):
    page = show(leak)
    assert "GPU 0 is out of memory" in page.title()
    assert "20.00MiB wanted, float32[5, 1024, 1024]" in text(page, "h1")
    finding = text(page, ".finding.first")
    for part in [
        "accumulating-tensors",
        PILE,
        "torch.empty(5, 1024, 1024",
        "held by kept",
        leak[-1]["findings"][0]["fix"],
    ]:
        assert part in finding
    # The device has 1,024MiB, of which the context takes 24 and the weights 100.
    assert "1000.00MiB live" in text(page, "#ledger")
    assert f"900.00MiB 45 +20.00MiB/step {PILE}" in text(page, "#sites tbody tr:first-child")


def test_an_earlier_warning_can_be_picked(show, leak):
    page = show(leak)
    assert page.locator("option").count() == 2
    page.select_option("select", index=1)
    assert "has passed the watermark of 500.00MiB" in text(page, "h1")
    assert "520.00MiB live" in text(page, "#ledger")


def test_an_earlier_run_with_the_same_pid_is_kept_apart(show, leak):
    warning, oom = leak
    page = show([warning | {"unix_time_ms": warning["unix_time_ms"] - 3_600_000}, oom])
    assert ["another run" in name for name in page.locator("option").all_inner_texts()] == [False, True]


def test_the_timeline_stacks_the_sites_under_the_limit_and_marks_the_oom(show, leak):
    page = show(leak)
    legend = text(page, "#timeline .legend")
    for part in [PILE, WEIGHTS, "1.00GiB, the device's total", "OOM: 20.00MiB wanted"]:
        assert part in legend
    last = pointed(page, ".u-over", 0.999, 0.5)
    assert "1000.00MiB at" in last and f"900.00MiB {PILE}" in last and f"100.00MiB {WEIGHTS}" in last


def test_the_timeline_is_drawn_to_scale(show, leak):
    report = copy.deepcopy(leak[-1])
    [timeline] = report["timelines"]
    timeline |= {"seconds": [0, report["seconds"]], "roles": []} | dict.fromkeys(
        ["total_bytes", "peak_bytes"], (100 * MIB, 1000 * MIB)
    )
    for band, mib in zip(timeline["sites"], [(0, 900), (100, 100)]):
        band["bytes"] = [size * MIB for size in mib]
    page = show([report])
    shares = colours(page, "#timeline")
    # A triangle on a rectangle.
    assert shares[colour_of(page, PILE)] / shares[colour_of(page, WEIGHTS)] == pytest.approx(4.5, rel=0.1)
    red = style(page.locator(".badge"), "backgroundColor")
    assert red in colours(page, "#timeline", (0.5, 0.05, 0.6, 0.2)), "the limit"
    assert red in colours(page, "#timeline", (0.97, 0.5, 1, 0.6)), "the OOM"


def test_pointing_at_a_chunk_shows_its_size_shape_age_and_stack(show, leak):
    report = copy.deepcopy(leak[-1])
    [pool] = [pool for pool in report["devices"][0]["pools"] if pool["name"] == "pytorch"]
    for chunk in pool["chunks"]:
        chunk["origin"]["seconds"] = report["seconds"] - (42 if chunk["bytes"] == 100 * MIB else 7)
    page = show([report])
    shares = colours(page, "#chunks")
    assert shares[colour_of(page, PILE)] / shares[colour_of(page, WEIGHTS)] == pytest.approx(9, rel=0.1)
    ends = [pointed(page, ".map", *place) for place in [(0.01, 0.05), (0.99, 0.95)]]
    for tip, chunk in zip(ends, [pool["chunks"][0], pool["chunks"][-1]]):
        assert f"address {chunk['address']:#x}" in tip
    weights, last = sorted(ends)
    assert "100.00MiB in use shape float16[100, 1024, 512] age 42 s" in weights and f"{WEIGHTS} in load" in weights
    assert "20.00MiB in use shape float32[5, 1024, 1024] age 7.0 s" in last
    assert re.search(f"{PILE} in step .* on_a_page.py:{line_of(JOB, '# calls step')} in <module>", last)
    page.locator(".map").click(position={"x": 500, "y": 50})
    assert f"{PROGRAMS / JOB}:" in text(page, "#chunks .chosen")


def test_dragging_zooms_the_timeline_and_the_map(show, leak):
    page = show(leak)

    def drag(selector):
        box = page.locator(selector).bounding_box()
        page.mouse.move(box["x"] + 1, box["y"] + 10)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 10, steps=3)
        page.mouse.up()

    drag(".map")
    assert "MiB of 1000.00MiB is shown" in text(page, "#chunks")
    drag(".u-over")
    assert "1000.00MiB at" not in pointed(page, ".u-over", 0.99, 0.5)
    page.dblclick(".u-over")
    assert "1000.00MiB at" in pointed(page, ".u-over", 0.999, 0.5)


def test_the_flame_graph_gives_each_stack_its_share_and_zooms(show, leak):
    page = show(leak)
    widths = lambda: [page.locator(".flame button", has_text=it).bounding_box()["width"] for it in names]  # noqa: E731
    names = ["all of GPU 0", f"{PILE} in step"]
    whole, pile = widths()
    assert pile / whole == pytest.approx(0.9, abs=0.005)
    assert "900.00MiB in 45 chunks, 90.0%" in pointed(page, f".flame button:has-text('{PILE}')", 0.5, 0.5)
    page.locator(".flame button", has_text=PILE).click()
    assert widths() == [whole, whole]


def test_at_exit_the_peak_comes_before_what_is_live(show, peaked):
    activations, scratch = (f"peaked.py:{line_of(PEAKED, mark)}" for mark in ["# activations", "# scratch"])
    cards = lambda: page.locator("section.card").evaluate_all("cards => cards.map(it => it.id)")  # noqa: E731
    page = show([peaked])
    assert cards()[:4] == ["timeline", "peak", "peak-flame", "ledger"]
    assert re.search(f"At the peak of 252.00MiB It came .* at {scratch} ", text(page, "#peak"))
    assert "120.00MiB activations in Step float32[10485760] 60.00MiB activations" in text(page, "#peak table.shares")
    assert f"120.00MiB 3 {activations}" in text(page, "#peak table:not(.shares) tbody tr:first-child")
    whole, part = (page.locator("#peak-flame button", has_text=it).bounding_box() for it in ["all of", activations])
    assert part["width"] / whole["width"] == pytest.approx(120 / 252, abs=0.005)
    page.click("#peak summary")
    page.wait_for_selector(f"#peak .chosen :text('{activations}')")
    page = show([peaked | {"trigger": "signal"}], viewport={"width": 340, "height": 700})
    assert cards()[-2:] == ["peak", "peak-flame"] and page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_flame_graph_has_no_wrappers_but_the_jobs_own(show, peaked):
    def boxes(page):
        return text(page, "#peak-flame button")

    page = show([peaked])
    assert "Model.forward" in boxes(page) and "Step.forward" in boxes(page) and "SGD.step" in boxes(page)
    assert not re.search("_call_impl|wrapper|Function.apply", boxes(page)) and "left out" in text(page, "#peak-flame")
    page.click("#peak summary")
    page.wait_for_selector("#peak .chosen :text('Module._call_impl')")
    renamed = json.loads(json.dumps(peaked).replace('"Model.forward"', '"Model._call_impl"'))
    assert "Model._call_impl" in boxes(show([renamed]))


def test_the_timeline_can_be_stacked_by_role(show, peaked, leak):
    report = copy.deepcopy(peaked)
    [timeline] = report["timelines"]
    roles = [{"role": "weights", "bytes": [100 * MIB] * 2}, {"role": "kv-cache", "bytes": [0, 600 * MIB]}]
    timeline |= {"seconds": [0, report["seconds"]], "sites": [], "roles": roles}
    timeline |= dict.fromkeys(["total_bytes", "peak_bytes"], (100 * MIB, 700 * MIB))
    page = show([report])
    assert "KV cache" not in text(page, "#timeline")
    page.get_by_role("button", name="By role").click()
    assert "600.00MiB KV cache 100.00MiB weights" in pointed(page, ".u-over", 0.999, 0.5)
    shares, swatches = colours(page, "#timeline"), page.locator("#timeline .legend .swatch")
    weights, cache = (shares[style(swatches.nth(index), "backgroundColor")] for index in range(2))
    assert cache / weights == pytest.approx(3, rel=0.1)
    assert "By role" not in text(show(leak), "#timeline")


def test_what_is_live_and_what_is_to_come_are_shown_by_role(show, leak):
    report = copy.deepcopy(leak[-1])
    part = f"model.layers[*].mlp{HOSTILE[1]}"
    report["devices"][0]["shares"] = [
        {"role": "activations", "part": part, "bytes": 900 * MIB, "tensor": "int8[4, 5]", "to_come_bytes": 2700 * MIB},
        {"role": "weights", "part": None, "bytes": 100 * MIB, "tensor": "float16"},
    ]
    page = show([report])
    rows = f"900.00MiB 2.64GiB activations in {part} int8[4, 5] 100.00MiB - weights float16"
    assert text(page, "#shares tbody") == rows and page.locator("img").count() == 0
    live, _, to_come = (piece.bounding_box()["width"] for piece in page.locator("#shares .bar i").all())
    assert to_come / live == pytest.approx(3, rel=0.01)
    assert "2.64GiB to come: activations in model" in pointed(page, "#shares .to-come", 0.5, 0.5)
    phone = show([report], viewport={"width": 340, "height": 700})
    assert phone.evaluate("document.documentElement.scrollWidth") <= 340
    assert show(leak).locator("#shares").count() == 0


def test_the_theme_follows_the_system_until_it_is_switched(show, leak):
    def brightness():
        return sum(map(int, re.findall(r"\d+", style(page.locator("body"), "backgroundColor")))) / 3

    page = show(leak, color_scheme="dark")
    dark = colour_of(page, PILE)
    assert brightness() < 40 and dark in colours(page, "#chunks")
    page.click("#theme")
    page.evaluate(FRAMES)
    assert brightness() > 220
    for card in ["#chunks", "#timeline"]:
        assert colour_of(page, PILE) in colours(page, card) and dark not in colours(page, card)


def test_it_fits_a_phone(show, leak):
    page = show(ranks(leak[-1], 12), viewport={"width": 340, "height": 700})
    assert "900.00MiB" in use_everything(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_it_works_in_a_notebooks_sandboxed_frame(show, leak):
    frame = '<iframe sandbox="allow-scripts" width=900 height=1900 srcdoc="{}"></iframe>'
    inner = show(leak, wrap=lambda text: frame.format(html.escape(text))).frames[1]
    inner.wait_for_selector("#timeline canvas")
    inner.click("#theme")
    assert "20.00MiB in use shape float32[5, 1024, 1024]" in pointed(inner, ".map", 0.5, 0.5)


def test_without_javascript_it_has_the_summary(show, leak):
    assert "accumulating-tensors): 45 tensors" in text(show(leak, java_script_enabled=False), "body")


def ranks(report, count):
    """Only the last rank fails. The others hold 1MiB for each step of their rank."""
    reports = []
    for rank in range(count):
        other = report | {"process": report["process"] | {"rank": rank, "pid": 5000 + rank}}
        if rank < count - 1:
            [device] = report["devices"]
            ledger = device["ledger"] | {"live_chunk_bytes": (rank + 1) * MIB, "free_bytes": (999 - rank) * MIB}
            devices = [device | {"ledger": ledger, "uuid": f"GPU-{rank}"}]
            other |= {"trigger": "exit", "request": None, "findings": [], "devices": devices}
        reports.append(other)
    return reports


def test_real_ranks_are_side_by_side_and_the_one_that_failed_leads(show, run):
    program = run.program("triggers.c")
    for rank, scenario in enumerate(["rise_and_fall", "rise_and_fall", "leak_and_abort", "rise_and_fall"]):
        run(program, scenario, RANK=rank, WHYOOM_AT_EXIT=1)
    page = show()
    assert "(rank 2," in text(page, "h1") and "4 processes, of which 1 failed" in text(page, "#ranks h2")
    rows = [" ".join(row.split()) for row in page.locator("#ranks tbody tr").all_inner_texts()]
    assert [row[:6] for row in rows] == ["rank 2", "rank 0", "rank 1", "rank 3"]
    assert "native-leak" in rows[0] and "EXIT 2.00MiB" in rows[1]
    page.click("#ranks tbody tr:last-child")
    assert "memory at exit (rank 3," in text(page, "h1")


def test_ranks_on_anothers_gpu_are_shown_there(show, leak):
    reports = ranks(leak[-1], 3)
    for guest in reports[:2]:
        [own] = guest["devices"]
        guest["devices"] = [own | {"uuid": reports[2]["devices"][0]["uuid"]}, own | {"index": 1}]
    page = show(reports)
    assert "3 GPUs, 1 shared" in text(page, "#gpus summary")
    tenants = [line.split(", pid")[0] for line in page.locator("#gpus li").all_inner_texts()]
    assert tenants == ["1000.00MiB rank 2", "2.00MiB rank 1", "1.00MiB rank 0"]
    page.click("#ranks tbody tr:last-child")
    assert re.search("In rank 2, .* wrong-device: .* 3.00MiB of ranks 0-1", text(page, ".finding"))


def test_every_one_of_many_ranks_can_be_opened(show, leak):
    page = show(ranks(leak[-1], 100))
    assert "(rank 99," in text(page, "h1") and page.locator(".column").count() == 100
    assert page.locator(".column.failure").count() == 1 and "ranks 0-98: at exit; no finding" in text(page, ".stories")
    assert "81.00MiB live" in pointed(page, ".column:nth-child(81)", 0.5, 0.5)
    page.click(".column:nth-child(81)")
    assert "(rank 80," in text(page, "h1") and "81.00MiB live" in text(page, "#ledger")
    assert "only summarised" in text(page, "main") and "68 of 100 reports are not here in full" in text(page, "footer")


def test_one_chunk_among_a_hundred_thousand_can_be_found(show, leak):
    report = copy.deepcopy(leak[-1])
    [pool] = [pool for pool in report["devices"][0]["pools"] if pool["name"] == "pytorch"]
    first = pool["chunks"][0]
    pool["chunks"] = [first | {"address": 512 * index, "bytes": 512, "shape": [index]} for index in range(100_000)]
    page = show([report])
    assert "100,000 chunks" in text(page, "#chunks") and page.locator("*").count() < 1000
    for _ in range(6):
        page.get_by_role("button", name="Zoom in").click()
    assert re.search(r"512B in use shape \w+\[(50000|49999)\]", pointed(page, ".map", 0.001, 0.51))


def test_the_jobs_own_text_stays_text(show, leak):
    words = {"schema", "trigger", "memory", "step_kind", "outcome", "confidence", "role"}
    poison = "".join(HOSTILE) + UNSEEN

    def poisoned(value, key=None):
        if isinstance(value, dict):
            return {key: poisoned(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [poisoned(item, key) for item in value]
        return value + poison if isinstance(value, str) and key not in words else value

    reports = poisoned(ranks(leak[-1], 2))
    page = show(reports)
    page.select_option("select", index=1)
    assert HOSTILE[1] in page.locator("#peak").text_content() and not set(UNSEEN) & set(use_everything(page))
    page.select_option("select", index=0)
    seen = use_everything(page) + page.title()
    for selector in ["h1", "footer code", ".finding", "#sites", "#ranks", "#timeline"]:
        assert HOSTILE[1] in page.locator(selector).first.text_content(), selector
    assert "".join(HOSTILE) + "\ufffd" * len(UNSEEN) in text(page, "footer code")
    assert not set(UNSEEN) & set(seen)
    assert page.locator("img, main script").count() == 0
    plain = show(reports, java_script_enabled=False)
    assert HOSTILE[2] in text(plain, "pre") and not set(UNSEEN) & set(text(plain, "pre"))
    assert plain.locator("img, pre *").count() == 0


def test_a_real_file_with_markup_in_its_name_and_lines(show, run):
    name = "<img src=x onerror=alert(1)>\x1b[2J\u202e.py"
    line = "ctypes.CDLL('libcudart.so.13').cudaMalloc(ctypes.byref(ctypes.c_void_p()), 2**30)"
    (run.folder / name).write_text(f"import ctypes\n{line}  # {HOSTILE[0]}")
    run(python("3.12"), name, HOSTILE[2])
    page = show()
    assert "<img src=x onerror=alert(1)>\ufffd[2J\ufffd.py:2" in text(page, "h1")
    assert HOSTILE[0] in text(page, ".headline > code") and HOSTILE[2] in text(page, "footer code")


@pytest.mark.parametrize(("name", "line"), [("schema-1.json", "train.py:4"), ("schema-1.state", "kept.append")])
def test_a_report_from_before_timelines_says_that_it_has_none(show, run, name, line):
    page = show(shutil.copy(FIXTURES / name, run.folder))
    assert "has no readings" in text(page, "#timeline")
    assert line in use_everything(page)


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("fail_async", "The driver does not show this pool's regions"),
        ("fail_pinned", "whole regions: 1 chunk. 1.00MiB in use"),
    ],
)
@pytest.mark.wide_after(1)
def test_other_kinds_of_memory_are_drawn(show, run, scenario, expected):
    run(run.program("triggers.c"), scenario)
    assert expected in use_everything(show())


def test_a_killed_job_has_its_host_memory_and_its_limit(show, run):
    with started(run, python("3.12"), LEAKS, "buffers", WHYOOM_HOST_LIMIT="250MiB") as job:
        job.until(job.warnings)
        job.grown_to(150).kill()
    page = show()
    assert "ended abruptly" in text(page, "h1") and "host-leak" in text(page, ".finding.first")
    legend = text(page, "#timeline .legend")
    assert "250.00MiB, WHYOOM_HOST_LIMIT" in legend and "last seen" in legend
    assert f"leaks.py:{line_of(LEAKS, '# buffers')}" in legend
    assert "Live bytes by stack, estimated" in use_everything(page)
    page.select_option("select", index=1)
    assert "host memory" in use_everything(page)


@pytest.mark.wide
def test_tensorflows_holes_and_its_pools_limit_are_shown(show, run):
    # An OOM would do, but TensorFlow waits 10 s before it gives up.
    job = "import tensorflow as tf; take = lambda mib: tf.zeros(mib << 20, tf.int8)"
    job += "; tiles = [take(30) for _ in range(20)]; del tiles[::2]; take(400)"
    run(tensorflow(), "-c", job, SIM_MIB=2049, WHYOOM_WATERMARK="650MiB", WHYOOM_GROWTH="off")
    page = show()
    tips = [pointed(page, ".map", x / 8 + 0.01, 0.1) for x in range(8)]
    assert any("30.00MiB free" in tip for tip in tips)
    assert any("30.00MiB in use" in tip and "in the op" in tip for tip in tips)
    assert "1.76GiB, the tensorflow pool's limit" in use_everything(page)


def test_a_process_with_no_memory_says_so(show, leak):
    bare = {"trigger": "exit", "request": None, "device": None}
    bare |= {key: [] for key in ["findings", "devices", "sites", "peaks", "timelines", "stacks", "frames"]}
    assert "no memory that whyoom could see" in use_everything(show([leak[-1] | bare]))


def test_the_page_of_a_rehearsal_has_its_answer_over_the_charts(show, leak, run):
    answer = rehearsals.fit(run, "--gpu t4 --format html", *rehearsals.job("spike 20480"))
    assert answer.returncode == 1
    page = show(leak, wrap=lambda _: answer.stdout)
    assert "the job does not fit t4. It needs 20." in text(page, "h1")
    assert "The smallest that would do" in text(page, ".answer") and "plain.py" in text(page, "table")
    assert page.locator("canvas").count() > 0


def test_the_page_of_a_rehearsal_with_no_verdict_shows_the_jobs_output_as_text(show, leak, run):
    answer = rehearsals.fit(run, "--gpu t4 --format html", "echo", *HOSTILE)
    page = show(leak, wrap=lambda _: answer.stdout)
    assert "no verdict" in text(page, "h1") and HOSTILE[0] in text(page, ".answer")
