"""Jobs whose memory rises, or whose cudaMalloc fails, and that are fine. They all run in one process, in turn."""

import random

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20


def retries():
    for size in range(500, 900, 40):
        torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
    if torch.cuda.get_allocator_backend() == "native":
        assert torch.cuda.memory_stats()["num_alloc_retries"] > 0 or torch.cuda.memory_snapshot()[0]["is_expandable"]


def deep_model():
    model = nn.Sequential(*[nn.Linear(512, 512, device="cuda") for _ in range(150)])
    optimiser = torch.optim.Adam(model.parameters(), foreach=False)
    for step in range(24):
        model(torch.randn(512, 512, device="cuda")).sum().backward()
        if step % 8 == 7:  # gradients accumulate, so the optimiser's state comes late
            optimiser.step()
            optimiser.zero_grad()


def checkpoint_loaded_by_hand():
    sizes = [MIB, MIB // 4, 2 * MIB, 1000] * 80
    return [torch.empty(size, dtype=torch.uint8).cuda() for size in sizes]


def varying_lengths():
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True).cuda()
    for step in range(80):
        batch = torch.randn(32, random.randint(16, 400), 128, device="cuda", requires_grad=True)
        checkpoint(layer, batch, use_reentrant=step % 2 == 0).mean().backward()
        if step % 20 == 0:
            with torch.no_grad():
                torch.cat([layer(batch) for _ in range(8)])


def loader_workers():
    data = torch.utils.data.TensorDataset(torch.zeros(64, 10))
    for (batch,) in torch.utils.data.DataLoader(data, batch_size=8, num_workers=2, multiprocessing_context="fork"):
        batch.pin_memory().cuda(non_blocking=True)


random.seed(0)
for job in [deep_model, retries, checkpoint_loaded_by_hand, varying_lengths, loader_workers]:
    job()
    torch.cuda.empty_cache()
    print(job.__name__, torch.cuda.memory_allocated())
