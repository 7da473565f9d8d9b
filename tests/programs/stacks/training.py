"""Keeps what PyTorch allocates in a forward pass, on autograd's thread, in a hook there, and in an optimiser."""

import ctypes

import torch

kept = []
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU()).cuda()
optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for layer in model:
    layer.register_forward_hook(lambda layer, inputs, output: kept.append(output))
for _ in range(2):
    output = model(torch.ones(8, 64, device="cuda"))
    output.register_hook(lambda gradient: kept.append(gradient * 2))
    output.softmax(-1).sum().backward()
    optimiser.step()
# The report at exit comes after Python has freed whatever it can.
ctypes.pythonapi.Py_IncRef(ctypes.py_object([kept, model, optimiser]))
