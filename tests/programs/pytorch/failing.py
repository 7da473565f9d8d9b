"""Jobs that run out of memory. The argument picks one; the line to blame ends with a comment."""

import os
import runpy
import sys

import torch
from torch import nn

MIB = 1 << 20


def kept_losses():
    model = nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1)).cuda()
    history = []
    while True:
        loss = model(torch.randn(512, 512, device="cuda")).mean()  # kept_losses
        loss.backward(retain_graph=True)
        history.append(loss)


def kept_outputs():
    model = nn.Linear(64, 1024).cuda()
    outputs = []
    with torch.no_grad():
        while True:
            batch = torch.randn(512, 64, device="cuda")
            outputs.append(model(batch))  # kept_outputs


def capped():
    torch.cuda.set_per_process_memory_fraction(0.1)
    return [torch.empty(40 * MIB, dtype=torch.uint8, device="cuda") for _ in range(5)]  # capped


def first_request():
    torch.empty(2048 * MIB, dtype=torch.uint8, device="cuda")  # first_request


def in_backward():
    wide = torch.zeros(150 * MIB, device="cuda", requires_grad=True)
    wide[:1].sum().backward()  # in_backward


def caught_thrice():
    for _ in range(3):
        try:
            first_request()
        except torch.cuda.OutOfMemoryError:
            print("caught")


def no_room_for_cublas():
    square = torch.zeros(8, 8, device="cuda")
    cache = torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
    filler = torch.empty(torch.cuda.mem_get_info()[0] - 2 * MIB, dtype=torch.uint8, device="cuda")
    del cache  # PyTorch has room for its workspace, and cuBLAS none for its handle
    return square @ square, filler  # no_room_for_cublas


def late_event():
    tensor = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
    tensor.record_stream(torch.cuda.Stream())
    del tensor
    kept = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
    return kept, first_request()


runpy.run_path(f"{os.path.dirname(__file__)}/../autograd_at_exit.py")
globals()[sys.argv[1]]()
