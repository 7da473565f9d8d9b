"""A model of so many layers is trained in a pool whose free bytes are mostly in holes that are too small for it.

With `teacher`, it runs with no graph, for a student whose optimiser's state is too large.
"""

import sys

import torch
from torch import nn

MIB = 1 << 20
is_teacher = "teacher" in sys.argv

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(int(sys.argv[1]))])
    student = nn.Linear(1024, 200 * MIB // 4096) if is_teacher else model
    optimiser, rows = torch.optim.Adam(student.parameters(), amsgrad=True), torch.zeros(60 * MIB // 256, 64)
    scratch = torch.empty(700 * MIB, dtype=torch.uint8)
    del scratch
    pieces = [torch.empty(mib * MIB, dtype=torch.uint8) for mib in [48, 2] * 14][1::2]
with torch.set_grad_enabled(not is_teacher):
    model(rows).sum().backward()
