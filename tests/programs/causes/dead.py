"""Jobs whose memory is dead, and still held."""

import gc

import torch
from torch import nn

from launch import MIB, launch


def attempt(model, rows):
    hidden = model(torch.randn(rows, 16, device="cuda"))  # retry_inside_except
    return (hidden * 2).sum()


def retry_inside_except(fixed=False):
    model = nn.Linear(16, 1024).cuda()
    try:
        return attempt(model, 150 * 1024)
    except torch.cuda.OutOfMemoryError:
        if not fixed:
            return attempt(model, 75 * 1024)
    return attempt(model, 75 * 1024)


def parse(number):
    decoded = torch.empty(90 * MIB, dtype=torch.uint8, device="cuda")  # kept_errors
    raise ValueError(f"sample {number} has {len(decoded)} bytes")


def kept_errors(fixed=False):
    failures = []
    for number in range(20):
        try:
            parse(number)
        except ValueError as error:
            failures.append(str(error) if fixed else error)


class Episode:
    def __init__(self):
        self.frames = torch.empty(60 * MIB, dtype=torch.uint8, device="cuda")  # object_in_a_cycle
        self.on_done = self.close

    def close(self):
        self.on_done = None


def object_in_a_cycle(fixed=False):
    gc.collect()
    for _ in range(40):
        episode = Episode()
        if fixed:
            episode.close()


def trial():
    model = nn.Linear(8192, 8192, device="cuda")  # models_of_past_trials
    model.register_forward_hook(lambda *_: print(model))


def models_of_past_trials(fixed=False):
    gc.disable()
    for _ in range(6):
        trial()
        if fixed:
            gc.collect()


launch(globals())
