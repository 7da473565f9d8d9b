"""A model of so many layers is trained in a pool whose free bytes are mostly in holes that are too small for it."""

import sys

import torch
from torch import nn

MIB = 1 << 20

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(int(sys.argv[1]))])
    optimiser, rows = torch.optim.SGD(model.parameters()), torch.zeros(60 * MIB // 256, 64)
    scratch = torch.empty(700 * MIB, dtype=torch.uint8)
    del scratch
    pieces = [torch.empty(mib * MIB, dtype=torch.uint8) for mib in [48, 2] * 14][1::2]
model(rows).sum().backward()
