"""What people expect of any command, and the published schema."""

import json
import os
import re
import subprocess

import pytest
from dev.cache import ROOT
from dev.packages import schema_checker
from harness import CLI
from terminal import on_a_terminal

STORED = ROOT / "tests/fixtures/schema-1.json"
COMMANDS = ["run", "fit", "report", "diff", "check", "doctor", "path", "schema", "completions"]
ESCAPE = re.compile("\x1b\\[[0-9;]*m")


def test_help_lists_every_command_and_each_has_an_example_of_itself(run):
    assert re.findall(r"^  (\w+)  ", run.bare(CLI, "--help").stdout, re.M) == [*COMMANDS, "help"]
    for command in COMMANDS:
        assert f"whyoom {command}" in run.bare(CLI, command, "--help").stdout.split("\nExample")[1]


def test_the_version_is_the_packages(run):
    version = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[1]
    assert run.bare(CLI, "--version").stdout == f"whyoom {version}\n"


@pytest.mark.parametrize("other", [{}, {"CI": "true"}, {"CLICOLOR": "0"}, {"CLICOLOR_FORCE": "1"}], ids=str)
@pytest.mark.parametrize("arguments", [["report", STORED, "-f", "text"], ["--help"], ["report", "--no-such-flag"]])
def test_colour_is_only_for_a_terminal_that_wants_it(run, arguments, other):
    piped = run.bare(CLI, *arguments, TERM="xterm", **other)
    plain, coloured = piped.stdout + piped.stderr, on_a_terminal(run, CLI, *arguments, **other)
    assert "\x1b" not in plain and coloured != plain == ESCAPE.sub("", coloured)
    for declined in [{"NO_COLOR": "1"}, {"TERM": "dumb"}]:
        assert on_a_terminal(run, CLI, *arguments, **other, **declined) == plain


def test_a_terminal_gets_the_first_screen_unless_more_is_asked_for(run):
    def shown(*flags):
        return on_a_terminal(run, CLI, "report", STORED, *flags, NO_COLOR="1")

    whole, screen = (run.bare(CLI, "report", STORED, *flags).stdout for flags in [[], ["-f", "summary"]])
    assert "BFC dump" in whole and whole == shown("--all") == shown("-f", "text") and shown("-f", "summary") == screen
    assert shown("-o", "saved") == "" and (run.folder / "saved").read_text() == whole
    glance = shown()
    assert glance.startswith(screen) and len(glance.splitlines()) <= 40 and "--format text" in glance.splitlines()[-1]


def test_a_terminal_gets_one_screen_for_many_reports(run):
    oom = json.loads(STORED.read_text())
    later = {"trigger": "signal", "request": None, "findings": []}
    signals = [
        oom | later | {"seconds": oom["seconds"] + wait, "unix_time_ms": oom["unix_time_ms"] + 1000 * wait}
        for wait in range(1, 6)
    ]
    ranks = [oom | {"process": oom["process"] | {"rank": rank, "pid": rank}} for rank in range(2)]
    for reports, words in [([oom, *signals], "... and 2 more"), (ranks, "ranks 0-1: out of GPU memory")]:
        (run.folder / "given.json").write_text(json.dumps(reports))
        glance = on_a_terminal(run, CLI, "report", "given.json", NO_COLOR="1")
        assert glance.count("count  site") == 1 and "whyoom: GPU 0 is out of memory" in glance and words in glance
        assert "--format text" in glance.splitlines()[-1]


def test_a_reports_own_text_cannot_drive_the_terminal(run):
    hostile = "\x1b]0;title\x07\x9b2J\r\u202e"
    report = json.loads(
        re.sub(
            r'("(?:file|source|function|host|uuid|name)":\s*")',
            lambda found: found[1] + json.dumps(hostile)[1:-1],
            STORED.read_text(),
        )
    )
    report["process"]["command"] = [hostile]
    for rank in range(2):
        report["process"] |= {"rank": rank, "pid": rank}
        (run.folder / f"{rank}\x1b[2J.json").write_text(json.dumps(report))
    for arguments in [[], ["--all"]]:
        printed = subprocess.check_output([CLI, "report", run.folder, *arguments]).decode()
        assert "title" in printed and not set(printed) & set("\x1b\x07\x9b\r\u202e")


def test_bash_completes_commands_flags_and_formats(run):
    def completed(*words):
        script = 'source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))\n'
        script += '_whyoom whyoom "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"'
        return run.bare("bash", "-c", script, CLI, "whyoom", *words).stdout.split()

    assert completed("re") == ["report"]
    assert completed("report", "--fo") == ["--format"]
    assert completed("report", "--format", "p") == ["pytorch", "pprof"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["schema"],
        ["completions", "zsh"],
        ["path"],
        *(["report", STORED, "-f", it] for it in ["json", "html"]),
    ],
)
def test_a_closed_pipe_ends_it_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([CLI, *arguments], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_full_disk_is_an_error(run):
    result = run.bare(CLI, "report", STORED, "--output", "/dev/full")
    assert result.status == 1 and "cannot write /dev/full: No space left" in result.stderr


def test_output_does_not_take_the_place_of_a_report(run):
    (run.folder / "one.json").write_text(STORED.read_text())
    result = run.bare(CLI, "report", ".", "--format", "html", "--output", "one.json")
    assert result.status == 2 and "would be lost" in result.stderr
    assert (run.folder / "one.json").read_text() == STORED.read_text()


def test_a_binary_format_is_not_poured_onto_a_terminal(run):
    assert (
        on_a_terminal(run, CLI, "report", STORED, "-f", "pprof")
        == "whyoom: that format is not text: add --output FILE\n"
    )


@pytest.mark.parametrize("suffix", ["json", "state"])
def test_a_file_over_1_gib_is_refused_unread(run, suffix):
    with (run.folder / f"huge.{suffix}").open("wb") as file:
        file.truncate((1 << 30) + 1)
    result = run.bare("sh", "-c", 'ulimit -v 300000; exec "$@"', "sh", CLI, "report", f"huge.{suffix}")
    assert result.status == 1 and "too large" in result.stderr and "1.00GiB" in result.stderr


@pytest.mark.parametrize("suffix", ["json", "state"])
def test_absurd_nesting_is_refused_under_any_key_but_brackets_in_a_string_are_text(run, suffix):
    report = json.loads(STORED.read_text()) | {"notes": ['\\"' + "[" * 1000 + "\\"]}
    (run.folder / "fine.json").write_text(json.dumps(report))
    (run.folder / f"deep.{suffix}").write_text(json.dumps(report)[:-1] + ', "x": ' + "[" * 99_999 + "]" * 99_999 + "}")
    result = run.bare(CLI, "report", ".")
    assert re.fullmatch(rf"whyoom: ./deep.{suffix}: .* nested more than 64 levels deep\n", result.stderr)
    assert result.status == 1 and "[" * 1000 in result.stdout


def test_the_published_schema_is_the_commands(run):
    assert (ROOT / "docs/report.schema.json").read_text() == run.bare(CLI, "schema").stdout


def test_reports_old_and_new_fit_the_schema_and_damaged_ones_do_not(run):
    schema = ROOT / "docs/report.schema.json"
    assert run.bare(schema_checker(), "--check-metaschema", schema).status == 0
    fresh = run(run.program("rank.c"), "0:300", "0:2000", WHYOOM_AT_EXIT=1, WHYOOM_WATERMARK="10%", RANK=1).reports()
    killed = json.loads(run.bare(CLI, "report", STORED.with_suffix(".state"), "--format", "json").stdout)
    stored = json.loads(STORED.read_text())
    damaged = [stored | it for it in [{"schema": 2}, {"trigger": "other"}, {"devices": [{}]}, {"findings": None}]]
    names = [f"{index}.json" for index in range(9)]
    for name, report in zip(names, [*fresh, *killed, stored, *damaged], strict=True):
        (run.folder / name).write_text(json.dumps(report))
    verdict = json.loads(run.bare(schema_checker(), "--output-format", "json", "--schemafile", schema, *names).stdout)
    assert sorted({error["filename"] for error in verdict["errors"]}) == names[5:]
