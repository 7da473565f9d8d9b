"""Healthy PyTorch jobs. The argument picks one. What they print does not depend on timing or on rounding."""

import os
import runpy
import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint


def mlp():
    return nn.Sequential(*[nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(8)]).cuda()


def train(model, forward=None, shape=(64, 512)):
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    for _ in range(40):
        loss = (forward or model)(torch.randn(shape, device="cuda", requires_grad=True)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss.item() < float("inf")


def cudnn():
    """With little room left, cuDNN's search for a plan asks for workspaces that it cannot have."""
    model = nn.Sequential(*[nn.Conv2d(64, 64, 5, padding=2) for _ in range(3)]).cuda()
    train(model, shape=(2, 64, 32, 32))
    filler = torch.empty(torch.cuda.mem_get_info()[0] - (1536 << 20), dtype=torch.uint8, device="cuda")
    for side, torch.backends.cudnn.benchmark in [(128, False), (126, True)]:
        train(model, shape=(32, 64, side, side))
    del filler


def graphs():
    model, batch = mlp(), torch.randn(64, 512, device="cuda")
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        model(batch).sum().backward()
    torch.cuda.current_stream().wait_stream(warm_up)
    model.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(batch).sum().backward()
    for _ in range(40):
        graph.replay()
    torch.cuda.synchronize()


def compiled():
    train(torch.compile(mlp()))


def checkpointing():
    model = mlp()
    for reentrant in [True, False]:
        train(model, lambda batch, reentrant=reentrant: checkpoint(model, batch, use_reentrant=reentrant))


def one_rank(rank, ranks, folder, wrap):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    train(wrap(mlp()))
    dist.destroy_process_group()


def distributed(wrap):
    ranks = min(2, torch.cuda.device_count())
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_rank, (ranks, folder, wrap), nprocs=ranks)


def ddp():
    distributed(nn.parallel.DistributedDataParallel)


def fsdp():
    from torch.distributed.fsdp import FullyShardedDataParallel

    distributed(FullyShardedDataParallel)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    runpy.run_path(f"{os.path.dirname(__file__)}/../programs/autograd_at_exit.py")
    print(sys.argv[1], "finished")
