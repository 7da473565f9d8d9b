"""Keeps every step's graph until the device is full, in about a hundred steps."""

import atexit
import time

import torch
from torch import nn

# The simulated device has no cuDNN.
torch.backends.cudnn.enabled = "simulated" not in torch.cuda.get_device_name().lower()
# PyTorch can abort, watched or not, if Python shuts down while autograd's thread is still letting go of its task.
atexit.register(time.sleep, 0.5)

model = nn.Sequential(nn.Conv2d(4, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 1, 1)).cuda()
images = torch.randn(max(1, torch.cuda.mem_get_info()[0] // (100 * 16 * 64 * 64 * 4)), 4, 64, 64, device="cuda")
losses = []
while True:
    losses.append(model(images).mean())
    losses[-1].backward(retain_graph=True)
