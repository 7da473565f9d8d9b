"""PyTorch on cuDNN, Inductor and NCCL, and under transformers."""

from collections import Counter

import pytest
from dev.device import device
from dev.packages import pytorch, runtime_name, stack
from harness import PROGRAMS, frames, line_of

SOURCE = "pytorch/in_libraries.py"


@pytest.mark.parametrize("way", ["convolutions", "compiled", "ddp", "fsdp"])
def test_a_leak_is_told_its_line_and_its_holder(run, way):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"] * (way in ["ddp", "fsdp"])
    caches = {"TORCHINDUCTOR_CACHE_DIR": run.folder / "inductor", "TRITON_CACHE_DIR": run.folder / "triton"}
    result = run(pytorch(), *launcher, PROGRAMS / SOURCE, way, SIM_DEVICES=2, SIM_MIB=512, SIM_KEPT_KIB=1024, **caches)
    assert result.stdout, result.stderr
    # The launcher ends the other rank as soon as the first has failed.
    pid, reserved = map(int, result.stdout.splitlines()[0].split()[:2])
    report = [it for it in result.reports("oom") if it["process"]["pid"] == pid][-1]
    finding = report["findings"][0]
    assert (finding["cause"], finding["holder"]) == ("accumulating-tensors", "kept")
    assert finding["location"]["line"] == line_of(SOURCE, "# the leak")
    [gpu] = [it for it in report["devices"] if it["index"] == report["device"]]
    assert [pool["reserved_bytes"] for pool in gpu["pools"] if pool["name"] == "pytorch"] == [reserved]
    libraries = [share["library"] for share in gpu["ledger"]["outside_pools"]]
    assert ("libnccl.so.2" in libraries) == bool(launcher)


def test_weights_from_a_loaders_threads_go_to_the_line_that_asked_for_them(run):
    source = "pytorch/loading.py"
    first, second, third = (line_of(source, f"# the {name}") for name in ["first", "second", "third"])
    # This environment has NVIDIA's runtime, which PyTorch would load by its path.
    preload = f"{run.shim} {device() / runtime_name(13)}"
    result = run(stack(), PROGRAMS / source, SIM_MIB=1229, LD_PRELOAD=preload, HF_HUB_OFFLINE=1, USE_HUB_KERNELS="NO")
    assert result.stdout, result.stderr
    report = result.reports("oom")[0]
    own, others = Counter(), 0
    for site in report["sites"]:
        if site["location"]["file"] == str(PROGRAMS / source):
            own[site["location"]["line"]] += site["bytes"]
        else:
            others += site["bytes"]
    # Beside its weights a model has two small buffers.
    expected = [pytest.approx(int(size), abs=2048) for size in result.stdout.split()]
    assert [own[first], own[second], others] == expected
    request = report["request"]
    assert request["thread"] != report["process"]["pid"] and request["location"]["line"] == third
    assert frames(report, request["stack"], "python")[0]["function"] == "_materialize_copy"
