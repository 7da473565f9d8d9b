"""`whyoom doctor`, and what `whyoom run` says of a job that is not watched."""

import os
import re
import shutil
from pathlib import Path

import pytest
from dev.device import device
from dev.packages import UNKNOWN_PYTHON, jax, python, pytorch
from harness import CLI
from jobs import started


def doctor(run, *command, whyoom=CLI, **variables):
    """The status, and each topic's verdicts and texts."""
    result = run.bare(whyoom, "doctor", "--", *command, **variables)
    rows = {}
    for line in result.stdout.splitlines():
        rows[line[8:20].strip()] = rows.get(line[8:20].strip(), "") + f"{line[:8].strip()} {line[20:]}\n"
    assert result.is_silent(), result.stderr
    return result.status, rows


def test_doctor_says_what_will_be_seen_and_does_not_run_the_script(run):
    (run.folder / "train.py").write_text("open('ran', 'w')")
    settings = {"SIM_DEVICES": 2, "SIM_OTHER_MIB": 24, "SIM_DRIVER_VERSION": 12040, "WHYOOM_HOST_LIMIT": "300MiB"}
    status, rows = doctor(run, "nice", "-n", "1", pytorch(), "train.py", WHYOOM_DIR="a/b", **settings)
    assert status == 0 and [path.name for path in run.folder.iterdir()] == ["train.py"]
    assert rows["library"].startswith(f"ok {run.shim.resolve()}")
    assert rows["driver"] == "ok for CUDA up to 12.4\n" and rows["NVML"].startswith("ok driver 600.10.01, 2 GPUs")
    assert rows["GPU"].splitlines() == [
        "ok 0: 1.00GiB, 1000.00MiB free, 1 process listed",
        "ok 1: 1.00GiB, 1.00GiB free, 0 processes listed",
    ]
    assert rows["preload"] == f"ok reaches nice -n 1 {pytorch()}\n"
    assert re.match(r"ok 3\.12\.\d+ .*frames can be read", rows["Python"])
    assert re.fullmatch(r"ok PyTorch 2\.16\.0\S*: each tensor.*\n", rows["framework"])
    assert rows["host limit"].startswith("ok 300.00MiB (WHYOOM_HOST_LIMIT)")
    assert rows["folder"] == f"ok {run.folder}/a/b can be written\n"


def test_doctor_finds_the_python_of_a_script(run):
    _, rows = doctor(run, "env", "PYTHONPATH=/src/python", pytorch().with_name("torchrun"), "train.py")
    assert rows["preload"].startswith("ok") and "PyTorch" in rows["framework"]
    assert re.fullmatch(r"ok JAX 0\.12\.1: each array.*\n", doctor(run, jax())[1]["framework"])


def test_doctor_tells_a_framework_that_is_old_or_has_no_cuda(run):
    for name, version in [("torch", "1.13.1"), ("tensorflow_cpu", "2.19.0"), ("cupy_cuda12x", "13.0.0")]:
        (run.folder / f"{name}-{version}.dist-info").mkdir()
        (run.folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    torch, tensorflow, cupy = doctor(run, python("3.9"), PYTHONPATH=run.folder)[1]["framework"].splitlines()
    assert torch.startswith("note PyTorch 1.13.1: older than 2.2") and cupy.startswith("ok CuPy 13.0.0")
    assert tensorflow.startswith("note TensorFlow 2.19.0") and "will not use CUDA" in tensorflow


@pytest.mark.parametrize(("version", "words"), [(UNKNOWN_PYTHON, "native only"), ("3.14t", "no holder")])
def test_doctor_says_what_a_python_will_not_show(run, version, words):
    status, rows = doctor(run, python(version))
    assert status == 0 and rows["Python"].startswith("note") and words in rows["Python"]


def test_doctor_notes_a_driver_and_an_nvml_that_do_not_work(run):
    assert doctor(run, SIM_NVML="broken")[1]["NVML"].startswith("note does not start")
    for name in ["libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ml.so"]:
        (run.folder / name).write_text("not a library")
    status, rows = doctor(run, LD_LIBRARY_PATH=run.folder)
    assert status == 0 and "only host RAM" in rows["driver"] and rows["NVML"].startswith("note not found")


@pytest.mark.parametrize(
    ("command", "variables", "topic", "words"),
    [
        (["env", "-i", "PYTHON"], {}, "preload", "does not reach env -i"),
        (["no-such-command"], {}, "command", "not found"),
        (["env", "/no/such/python"], {}, "command", "No such file"),
        (["true"], {"WHYOOM_DIR": "/dev/null/reports"}, "folder", "Not a directory"),
        (["true"], {"WHYOOM_GROWTH": "lots"}, "settings", 'WHYOOM_GROWTH="lots"'),
    ],
)
def test_doctor_fails_on_a_problem_and_names_it(run, command, variables, topic, words):
    status, rows = doctor(run, *[python("3.12") if word == "PYTHON" else word for word in command], **variables)
    assert status == 1 and [name for name, text in rows.items() if text.startswith("PROBLEM")] == [topic]
    assert words in rows[topic]


def test_doctor_tells_a_library_that_is_missing_or_does_not_load(run):
    whyoom = shutil.copy(CLI, run.folder)
    assert "is missing" in doctor(run, "true", whyoom=whyoom)[1]["library"]
    (run.folder / "libwhyoom.so").write_text("not a library")
    status, rows = doctor(run, "true", whyoom=whyoom)
    assert status == 1 and "does not load" in rows["library"]


@pytest.mark.parametrize("name", ["doctor", "path", "run"])
def test_help_has_examples(run, name):
    assert f"whyoom {name}" in run.bare(CLI, name, "--help").stdout.partition("Examples:")[2]


@pytest.fixture
def job(run):
    return run.program("unwatched.c")


def said(run, *command, **variables):
    """The one line of `whyoom run`."""
    result = run.bare(CLI, "run", "--", *command, **variables)
    assert result.status == 0 and not result.files(), result.stdout + result.stderr
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    "launcher",
    [
        ["env", "-i", "DEVICE"],
        ["nice", "env", "-u", "LD_PRELOAD"],
        ["bash", "-c", 'LD_PRELOAD=libm.so.6 exec "$@"', "bash"],
    ],
)
def test_run_says_that_a_launcher_dropped_the_preload(run, job, launcher):
    launcher = [f"LD_LIBRARY_PATH={device()}" if word == "DEVICE" else word for word in launcher]
    assert re.match("whyoom: .* not watched", said(run, *launcher, job, "take_memory"))
    assert run.bare(CLI, "run", "--stderr", "off", *launcher, job, "take_memory").is_silent()


def test_run_names_a_worker_that_uses_cuda_unwatched_while_it_runs(run, job):
    script = f"env -u LD_PRELOAD {job} use_cuda_until_told & echo $!; wait"
    with started(run, CLI, "run", "sh", "-c", script, LD_PRELOAD="") as running:
        pid = running.process.stdout.readline().strip()
        running.until(lambda: running.stderr)
        (run.folder / "told").touch()
        assert running.process.wait(timeout=60) == 0
    [line] = running.stderr.splitlines()
    assert line.startswith(f"whyoom: unwatched (pid {pid}) has loaded CUDA but not whyoom")


def test_a_static_program_is_not_watched_but_what_it_starts_is(run, job):
    launcher = run.compile("launcher.c", "-static")
    assert said(run, launcher).startswith(f"whyoom: {launcher} was not watched: it is statically linked")
    assert "PROBLEM" in doctor(run, launcher)[1]["command"] and "PROBLEM" not in doctor(run, job)[1]["command"]
    assert run.bare(CLI, "run", launcher, job, "take_memory").is_silent()
    assert run.bare(CLI, "run", launcher, "fork", job, "take_memory").is_silent()
    assert doctor(run, launcher, python("3.12"))[1]["preload"].startswith("ok")


def test_a_setgid_program_is_not_watched(run):
    groups = [65534] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {os.getgid()})
    if not groups:
        pytest.skip("this user has no other group to give a file")
    program = Path(shutil.copy(shutil.which("printenv"), run.folder))
    os.chown(program, -1, groups[0])
    program.chmod(0o2700 | 0o010)
    if "LD_PRELOAD" in run.bare(program, LD_PRELOAD="libm.so.6").stdout:
        # The bit has no effect here, so there is nothing to say.
        assert run.bare(CLI, "run", program).is_silent()
    else:
        assert "was not watched: it is setgid" in said(run, program)


def test_run_says_that_cuda_was_used_past_the_hooks(run):
    run.compile("unwatched.c", device() / "libcudart.so.13", name="deep.so")
    deep = run.compile("deep_host.c")
    assert "used CUDA, but none of its calls passed through whyoom" in said(run, deep)


@pytest.mark.parametrize(
    "scenario",
    [
        "take_memory",
        "only_count_devices",
        "context_from_a_failed_call",
        "exec_fails",
        "helper_without_environment",
        "queue_own_signal",
    ],
)
def test_run_is_silent_on_a_job_that_is_watched(run, job, scenario):
    result = run.bare(CLI, "run", job, scenario)
    assert result.status == 0 and result.is_silent(), result.stderr
    assert all(line.endswith("1") for line in result.stdout.splitlines())


def test_run_is_silent_where_the_launcher_puts_the_preload_back(run, job):
    clean = ["env", "-i", f"LD_LIBRARY_PATH={device()}"]
    for again in [[f"LD_PRELOAD={run.shim}"], [CLI, "run"]]:
        result = run.bare(CLI, "run", *clean, *again, job, "take_memory")
        assert result.status == 0 and result.is_silent(), result.stderr
