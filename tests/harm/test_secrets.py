"""No secret of the job's reaches a report, by any way in."""

import subprocess

from dev.packages import python, pytorch
from harness import CLI

JOB = """
import torch
def load(url, password): return torch.empty(8 << 20, device="cuda")
cache = {"hf_hunter2aaaaaaaaaaaaaaaaaaaaaaaaaaa": {"redis://:hunter2@db": []}}
while True:
    [*[*cache.values()][0].values()][0].append(load("postgres://ann:hunter2@db/runs", password="hunter2"))
"""
ARGUMENTS = ["-H", "Authorization: Token hunter2", "--secretKey", "hunter2", "AccountKey=hunter2", "-u", "ann:hunter2"]


def everything(run, result):
    drawn = [run.bare(CLI, "report", "--format", it).stdout for it in ["html", "markdown"]]
    return "".join([*drawn, *(path.read_text() for path in result.files())])


def test_not_in_a_source_line_a_holder_or_an_argument(run):
    (run.folder / "job.py").write_text(JOB)
    result = run(pytorch(), "job.py", *ARGUMENTS)
    finding = result.report("oom")["findings"][0]
    assert finding["holder"] == "cache['***']['redis://:***@db']" and "postgres://ann:***@db" in everything(run, result)
    assert "hunter2" not in everything(run, result)


def test_not_in_a_program_that_is_given_with_c_or_in_another_processs_command(run):
    (run.folder / "serve.py").write_text("input()")
    with subprocess.Popen([python("3.12"), "serve.py", "hunter2"], cwd=run.folder, stdin=subprocess.PIPE) as other:
        script = "import torch; connect = 'hunter2'; torch.empty(1 << 28, device='cuda')"
        result = run(pytorch(), "-c", script, SIM_OTHER_MIB=300, SIM_OTHER_PID=other.pid)
        other.communicate(b"\n")
    [listed] = result.report("oom")["devices"][0]["ledger"]["other_processes"]
    assert listed["command"] == f"{python('3.12')} serve.py" and "hunter2" not in everything(run, result)
