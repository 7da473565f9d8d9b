"""Calls the same few layers from a few lines, on two devices, in an order that often repeats and sometimes does not.

One layer keeps what it makes. It prints the lines of this file under which each tensor that is still live was made.
"""

import contextlib
import json
import random
import sys
import traceback

import torch

random.seed(1)
kept, latest, lines = [], [], {}


def make(device):
    tensor, frames = torch.empty(1 << 16, device=device), list(traceback.walk_stack(sys._getframe()))
    lines[tensor.data_ptr()] = [line for frame, line in frames if frame.f_code.co_filename == __file__]
    frames.clear()  # it holds this frame
    return tensor


class Layer(torch.nn.Module):
    def __init__(self, place):
        super().__init__()
        self.place = place

    def forward(self, device):
        self.place.append(make(device))


def one(layer, device):
    layer(device)


def other(layer, device):
    layer(device)


layers = [Layer(kept), Layer(latest), Layer(latest)]
choices = [(call, layer, device) for call in [one, other] for layer in layers for device in ["cuda:0", "cuda:1"]]
step = random.sample(choices, len(choices))
for _ in range(150):
    latest.clear()
    for call, layer, device in step:
        call(layer, device)
    first, second = random.randrange(len(step)), random.randrange(len(step))
    step[first], step[second] = step[second], step[first]
json.dump({tensor.data_ptr(): lines[tensor.data_ptr()] for tensor in kept + latest}, sys.stdout)
with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(1 << 40, device="cuda")
