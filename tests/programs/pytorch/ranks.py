"""One rank of four under torchrun. usage: ranks.py leak|checkpoint"""

import glob
import os
import signal
import sys
import time

RANK = int(os.environ["RANK"])
MIB = 1 << 20


def wait_for(pattern):
    while not glob.glob(pattern):
        time.sleep(0.01)


def leak():
    """Each sees its own GPU as number 0, and rank 2 runs out first."""
    torch.distributed.barrier()
    if RANK != 2:
        wait_for("whyoom-reports/*-rank2-*-oom.json")
    if RANK == 1:
        torch.empty(4096 * MIB, device="cuda")  # oversized
    outputs = []
    while True:
        outputs.append(torch.empty(MIB, device="cuda"))  # leak


def checkpoint():
    torch.cuda.set_device(RANK)
    own = torch.empty(8 * MIB, device="cuda")
    if RANK == 0:
        torch.save(torch.empty(32 * MIB, device="cuda"), "checkpoint.pt")
        torch.cuda.empty_cache()
    torch.distributed.barrier()
    loaded = torch.load("checkpoint.pt")  # load
    torch.distributed.barrier()
    if RANK == 0:
        return [torch.empty(count * MIB, device="cuda") for count in [30, 40, 50, 35]]
    wait_for("whyoom-reports/*-rank0-*-oom.json")
    os.kill(os.getpid(), signal.SIGUSR2)
    wait_for(f"whyoom-reports/*-rank{RANK}-*-signal.json")
    return own, loaded


if sys.argv[1] == "leak":
    os.environ["CUDA_VISIBLE_DEVICES"] = str(3 - RANK)
# The others go on when torchrun ends the job for the first.
signal.signal(signal.SIGTERM, signal.SIG_IGN)

import torch  # noqa: E402

torch.distributed.init_process_group("gloo")
globals()[sys.argv[1]]()
