"""A model and an optimiser that note every attribute that is asked of them while an OOM is being raised."""

import torch
from torch import nn

asked = []
is_listening = False


def note(name):
    asked.extend([name] * is_listening)


class Listening:
    def __getattribute__(self, name):
        note(name)
        return super().__getattribute__(name)


class Weight(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        note(function.__name__)
        return super().__torch_function__(function, types, args, kwargs or {})


class Block(Listening, nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = Weight(torch.zeros(64))

    @property
    def batch_first(self):
        note("batch_first")

    def forward(self, x):
        global is_listening
        x = x + self.weight
        try:
            is_listening = True
            return torch.empty(100 << 20, dtype=torch.uint8), x.tanh()
        finally:
            is_listening = False


class Model(nn.ModuleList):
    def forward(self, x):
        return [block(x) for block in self]


class Optimiser(Listening, torch.optim.AdamW):
    pass


torch.set_default_device("cuda")
model = Model(Block() for _ in range(40))
optimiser = Optimiser(model.parameters())
try:
    model(torch.zeros(8, 64))
except torch.cuda.OutOfMemoryError:
    print(asked)
