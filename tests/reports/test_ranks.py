"""Many processes in one folder, and the one answer that `whyoom report` makes of them."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from dev.packages import pytorch
from harness import CLI, MIB, PROGRAMS, line_of
from jobs import shown, states, until
from terminal import on_a_terminal

RANKS = "pytorch/ranks.py"


def uuid(physical):
    return f"GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae{physical:02x}"


def torchrun(run, job, **variables):
    launcher = [pytorch(), "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    settings = {"SIM_DEVICES": 4, "SIM_SHARED": run.folder / "devices", "GLOO_SOCKET_IFNAME": "lo"}
    result = run.bare(
        CLI, "run", "--", *launcher, "--nproc-per-node", "4", PROGRAMS / RANKS, job, **settings, **variables
    )
    assert result.status == 1, result.stderr
    return result


def text(run, *arguments):
    result = run.bare(CLI, "report", *arguments)
    assert (result.status, result.stderr) == (0, "")
    return result.stdout


def tenants(printed):
    """The lines under each GPU."""
    return {found[1]: found[2].splitlines() for found in re.finditer(r"^(GPU-\S+) on .*\n((?: .*\n)*)", printed, re.M)}


def causes(report):
    return [(finding["cause"], finding["confidence"]) for finding in report["findings"]]


def test_under_torchrun_the_first_to_fail_leads_and_those_alike_are_folded(run):
    result = torchrun(run, "leak")
    assert sorted(report["process"]["rank"] for report in result.reports("oom")) == [0, 1, 2, 3]
    printed = text(run)
    assert "4 processes on 1 host" in printed and "The first to fail was rank 2" in printed.splitlines()[0]
    assert printed.count("Cause (") == 1 and "out of memory (rank 2" in printed
    assert re.search(rf"^ranks 0, 2-3: .*accumulating-tensors.*ranks.py:{line_of(RANKS, '# leak')}", printed, re.M)
    assert re.search(rf"^rank 1: .*oversized-request.*ranks.py:{line_of(RANKS, '# oversized')}", printed, re.M)
    for rank in range(4):
        [line] = tenants(printed)[uuid(3 - rank)]
        assert f"rank {rank}," in line and "as its GPU 0" in line
    assert "wrong-device" not in printed
    assert text(run, "--rank", "1") == result.files("*-rank1-*.log")[0].read_text()
    assert text(run, "--all").count("== The failed request ==") == 4


@pytest.mark.wide
def test_under_torchrun_a_checkpoint_that_every_rank_loads_onto_gpu_0_is_found_even_without_nvml(run):
    result = torchrun(run, "checkpoint", SIM_NVML="empty", WHYOOM_SIGNAL="USR2")
    assert "wrong-device" not in dict(causes(result.report("oom")))
    [failure] = [report for report in shown(run) if report["trigger"] == "oom"]
    finding = failure["findings"][0]
    assert (finding["cause"], finding["bytes"]) == ("wrong-device", 3 * 128 * MIB)
    assert finding["location"]["line"] == line_of(RANKS, "# load") and "map_location" in finding["fix"]
    assert "ranks 1-3 on it, which have GPUs of their own" in finding["evidence"]
    printed = text(run)
    assert "Only rank 0 reported a failure" in printed and "Cause (likely wrong-device)" in printed
    assert [len(tenants(printed)[uuid(physical)]) for physical in range(4)] == [4, 1, 1, 1]


@pytest.fixture
def rank(run):
    return run.program("rank.c")


@contextmanager
def waiting(run, rank, *ranks, **variables):
    """Each is its variables and its arguments. They end after the body, in the order given."""
    with ExitStack() as stack:
        started = []
        for own, *arguments in ranks:
            options = run.options({"LD_PRELOAD": run.shim} | variables | own) | {"stdin": subprocess.PIPE}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            started.append(stack.enter_context(subprocess.Popen([rank, *arguments], **options, **pipes)))
            assert started[-1].stdout.readline() == "waiting\n"
        yield started
        for process in started:
            process.communicate("\n")


@pytest.mark.parametrize("name", ["RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"])
def test_each_launchers_rank_is_read_and_the_lead_is_not_the_lowest(run, rank, name):
    with waiting(run, rank, *[({name: number}, "wait", "0:2000") for number in [2, 0, 1]]):
        pass
    printed = text(run)
    assert "The first to fail was rank 2" in printed and "ranks 0-2: out of GPU memory" in printed


def test_a_rank_that_left_no_report_is_on_its_gpu_as_nvml_saw_it(run, rank):
    job = {"MASTER_PORT": 29500, "SIM_DEVICES": 2, "SIM_SHARED": run.folder / "devices"}
    ranks = [
        ({"RANK": 0}, "0:300", "wait", "0:200"),
        ({"RANK": 1}, "1:1", "wait", "1:2000"),
        ({"RANK": 2}, "0:600", "wait"),
    ]
    with waiting(run, rank, *ranks, **job) as started:
        pass
    printed = text(run)
    assert "Cause (wrong-device)" in printed and printed.count("wrong-device):") == 1
    silent, own = tenants(printed)[uuid(0)]
    assert f"624.00MiB  rank 2, pid {started[2].pid}, as rank 0 saw it" in silent and "300.00MiB  rank 0" in own


@pytest.mark.parametrize(
    ("arguments", "is_wrong"),
    [(["{own}:50", "0:20"], True), (["{own}:50"], False), (["0:50"], False)],
    ids=["a GPU each and a little on the first", "a GPU each", "one GPU that they share and that is enough"],
)
def test_with_no_oom_only_a_rank_with_a_gpu_of_its_own_is_on_the_wrong_one(run, rank, arguments, is_wrong):
    ranks = [({"RANK": own}, *[word.format(own=own) for word in arguments], "wait") for own in range(3)]
    with waiting(run, rank, *ranks, SIM_DEVICES=3, WHYOOM_AT_EXIT=1):
        pass
    found = {report["process"]["rank"]: causes(report) for report in shown(run)}
    assert found == {0: [("wrong-device", "likely")] * is_wrong, 1: [], 2: []}
    assert ("40.00MiB of ranks 1-2" in text(run)) == is_wrong


def test_two_jobs_at_once_in_one_folder_are_not_mixed(run, rank):
    ranks = [
        ({"SLURM_JOB_ID": job, "RANK": job % 10 + number}, "0:10", "wait", "0:2000")
        for job in [770, 772]
        for number in range(2)
    ]
    with waiting(run, rank, *ranks):
        pass
    printed = text(run)
    assert "2 processes on 1 host left 2 reports. The first to fail was rank 2" in printed
    assert re.search(r"Earlier runs.*\n2 processes: GPU 0 is out of memory \(rank 0", printed)


def test_a_killed_rank_is_on_its_gpu_too(run, rank):
    ranks = [({"RANK": own, "CUDA_VISIBLE_DEVICES": 1 - own}, "0:100", "wait") for own in range(2)]
    with waiting(run, rank, *ranks, SIM_DEVICES=2) as started:
        until(lambda: states(run))
        until(lambda: sum(bool(report["devices"]) for report in shown(run)) == 2)
        started[1].kill()
        started[1].wait()
        printed = text(run)
    assert "Only rank 1 reported a failure" in printed and "rank 0: still running" in printed
    assert "rank 1," in tenants(printed)[uuid(0)][0]


@pytest.fixture
def crowd(run, rank):
    """Copies of one real report as those of 1,024 ranks, of which 700 is the first."""
    run(rank, "0:100", "0:2000", RANK=0, WHYOOM_DIR="one")
    [report] = [json.loads(path.read_text()) for path in run.folder.glob("one/*.json")]
    (run.folder / "whyoom-reports").mkdir()
    for number in range(1024):
        process = report["process"] | {"rank": number, "host": f"node{number // 8}", "pid": 100 + number % 8}
        devices = [report["devices"][0] | {"uuid": f"GPU-{number}"}]
        copy = report | {
            "process": process,
            "devices": devices,
            "unix_time_ms": report["unix_time_ms"] + (number != 700),
        }
        (run.folder / f"whyoom-reports/rank{number}.json").write_text(json.dumps(copy))
    return run.folder / "whyoom-reports"


def test_1024_ranks_are_one_answer_and_a_damaged_file_is_named(run, crowd):
    (crowd / "rank5.json").write_text((crowd / "rank5.json").read_text()[:300])
    result = run.bare(CLI, "report")
    assert result.status == 1 and re.fullmatch(r"whyoom: whyoom-reports/rank5.json: .*truncated.*\n", result.stderr)
    assert "1023 processes on 128 hosts" in result.stdout and "ranks 0-4, 6-1023: out of GPU memory" in result.stdout
    assert text(run, crowd / "rank700.json", "--format", "summary") in result.stdout
    assert len(tenants(result.stdout)) == 1023
    assert len(run.bare(CLI, "report", "--format", "summary").stdout.splitlines()) < 60


def test_a_terminal_gets_a_progress_bar(run, crowd):
    assert re.search(r"reading reports .* \d+/1024", on_a_terminal(run, CLI, "report", "--output", "answer"))
    assert (run.folder / "answer").read_text() == text(run)
