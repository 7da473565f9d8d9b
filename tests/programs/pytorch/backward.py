"""Gradients are made on autograd's thread, for callers on several threads, through checkpoints and Python functions."""

import threading

import torch
from torch.utils.checkpoint import checkpoint


def weight(width):
    return torch.zeros(width, 256, device="cuda", requires_grad=True)


def loss(weight):
    return (torch.zeros(8, weight.shape[0], device="cuda") @ weight).sum()


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        return value * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2  # custom


def first(weight):
    for _ in range(200):
        weight.grad = None
        loss(weight).backward()  # first


def second(weight):
    for _ in range(200):
        weight.grad = None
        loss(weight).backward()  # second


weights = [weight(width) for width in (11, 12, 13, 14)]
threads = [threading.Thread(target=work, args=[weights[index]]) for index, work in enumerate([first, second])]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
checkpoint(loss, weights[2], use_reentrant=True).backward()  # checkpointed
loss(Twice.apply(weights[3])).backward()  # through a function
after = torch.empty(15, 256, device="cuda")  # afterwards
torch.empty(1 << 40, device="cuda")
