"""A job whose memory is known by heart, for the page to show."""

import time

import torch


def load():
    return torch.empty(100, 1024, 512, dtype=torch.float16, device="cuda")  # weights


def step():
    return torch.empty(5, 1024, 1024, device="cuda")  # piles up


weights, kept = load(), []
while True:
    kept.append(step())  # calls step
    time.sleep(0.01)
