"""Reports and settings as people really keep and type them."""

import gzip
import shutil
import subprocess

import pytest
from harness import CLI, FIXTURES


@pytest.mark.parametrize("name", ["schema-1.json", "schema-1.state"])
def test_a_gzipped_file_and_standard_input_give_the_same_screen(run, name):
    plain = (FIXTURES / name).read_bytes()
    (run.folder / f"{name}.gz").write_bytes(gzip.compress(plain))

    def screen(path, given=b""):
        done = subprocess.run([CLI, "report", "-f", "summary", path], input=given, cwd=run.folder, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.splitlines()[2:6]

    assert screen("-", plain) == screen("-", gzip.compress(plain)) == screen(f"{name}.gz") == screen(".") != []


def test_a_gzipped_file_that_is_cut_short_is_named(run):
    (run.folder / "a.json.gz").write_bytes(gzip.compress((FIXTURES / "schema-1.json").read_bytes())[:300])
    result = run.bare(CLI, "report", "a.json.gz")
    assert result.status == 1 and "a.json.gz" in result.stderr


def test_files_that_are_not_whyooms_are_passed_over(run):
    shutil.copy(FIXTURES / "schema-1.json", run.folder / "renamed.json")
    alone = run.bare(CLI, "report", ".")
    for name, content in {
        "config.json": '{"schema": "v2", "lr": 1}',
        "empty.json": "",
        "._node-1-001-oom.json": "\0\5\x16\7",
        "optimiser.state": "PK",
        "train.log": "loss 0.5",
    }.items():
        (run.folder / name).write_text(content)
    assert run.bare(CLI, "report", ".") == alone and (alone.status, alone.stderr) == (0, "") and alone.stdout


@pytest.mark.parametrize("path", [".", "node-1-001-oom.log"])
def test_a_log_with_no_json_is_explained(run, path):
    (run.folder / "node-1-001-oom.log").write_text(run.bare(CLI, "report", FIXTURES / "schema-1.json").stdout)
    result = run.bare(CLI, "report", path)
    assert (
        result.status == 1 and "node-1-001-oom.log" in result.stderr and ".json file is not beside it" in result.stderr
    )


@pytest.mark.parametrize(
    "flag", ["run --host-limit", "run --watermark", "run --growth", "check --max-peak", "check --max-growth"]
)
def test_a_small_number_with_no_unit_is_refused(run, flag):
    refused, taken = (run.bare(CLI, *flag.split(), size, "--", "true") for size in ["20", "20B"])
    assert refused.status == 2 != taken.status and "ambiguous" in refused.stderr


def test_and_as_a_variable_it_is_ignored_with_the_reason(run):
    assert 'ignoring WHYOOM_HOST_LIMIT="20"' in run("true", WHYOOM_HOST_LIMIT=20).stderr
