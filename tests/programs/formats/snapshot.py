"""Tensors with holes between them on two devices, and then an OOM. Leaves PyTorch's own snapshot of that moment."""

import json
import random

import torch


def tensor(size, device, depth):
    if depth:
        return tensor(size, device, depth - 1)
    return torch.empty(size, dtype=torch.uint8, device=device)  # made


random.seed(3)
torch.cuda.memory._record_memory_history(stacks="python")
kept = [tensor(512 * int(2 ** random.uniform(0, 13)), index % 2, 40 + index % 3) for index in range(600)]
del kept[::3]
try:
    torch.empty(1 << 40, dtype=torch.uint8, device="cuda:0")
except torch.cuda.OutOfMemoryError:
    torch.cuda.memory._dump_snapshot("theirs.pickle")
    print(json.dumps([torch.cuda.memory_stats(device) for device in (0, 1)]))
