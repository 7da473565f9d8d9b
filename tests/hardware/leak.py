"""Keeps every step's graph until the device is full, in about a hundred steps."""

import os
import runpy

import torch
from torch import nn

# The simulated device has no cuDNN.
torch.backends.cudnn.enabled = "simulated" not in torch.cuda.get_device_name().lower()
runpy.run_path(f"{os.path.dirname(__file__)}/../programs/autograd_at_exit.py")

model = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 1)).cuda()
images = torch.randn(max(1, torch.cuda.mem_get_info()[0] // (100 * 16 * 64 * 64 * 4)), 4, 64, 64, device="cuda")
losses = []
while True:
    losses.append(model(images).mean())
    losses[-1].backward(retain_graph=True)
