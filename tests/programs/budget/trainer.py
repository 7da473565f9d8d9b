"""A training loop with all the usual warm-up. With `leaks`, it keeps 8 KiB a step. Prints PyTorch's own peak."""

import collections
import os
import random
import runpy
import sys

import torch
from torch import nn


def train(leaks):
    model = nn.Sequential(*[layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.Tanh())]).cuda()
    data = [torch.randn(256, 512, device="cuda") for _ in range(40)]
    momentum, recent, history = {}, collections.deque(maxlen=12), []
    for step in range(200):
        output = model(data[step % 40][: random.randint(8, 256)])
        output.sum().backward()
        with torch.no_grad():
            for weight in model.parameters():
                momentum[weight] = 0.9 * momentum.get(weight, 0) + weight.grad
                weight -= 0.1 * momentum[weight]
            if step % 50 == 49:
                torch.cat([model(rows) for rows in data])
        model.zero_grad()
        recent.append(torch.empty(1 << 18, device="cuda"))
        if leaks:
            history.append(output[:4].detach().clone())  # leak


random.seed(0)
# As in causes/launch.py.
runpy.run_path(f"{os.path.dirname(__file__)}/../autograd_at_exit.py")
train("leaks" in sys.argv)
# It allocates far more often than the training did, which must not make that count as warm-up.
for _ in range(60_000):
    torch.empty(1, device="cuda")
print(torch.cuda.max_memory_allocated())
