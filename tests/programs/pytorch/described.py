"""Prints the address, shape and dtype of tensors made in many ways, and whether a live graph has saved each."""

import contextlib
import json
import os
import runpy

import torch

weight = torch.ones(6, 6, device="cuda", requires_grad=True)
names = ["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64", "complex128", "bool"]
names += [
    "bfloat16",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e5m2fnuz",
    "float8_e4m3fnuz",
    "uint16",
    "uint32",
    "uint64",
]
free = {name: torch.empty(3, 200, dtype=getattr(torch, name), device="cuda") for name in names if hasattr(torch, name)}
free["scalar"] = weight.detach().sum()
free["strided"] = torch.empty(2, 3, 4, 5).to("cuda", memory_format=torch.channels_last)
free["resized"] = torch.nn.functional.embedding(torch.zeros(7, dtype=torch.long, device="cuda"), free["float16"])


def graph():
    """A loss, and a result that its graph has saved."""
    result = (weight * 2).tanh()
    return result.sum(), result.detach()


saved = {}
alive, saved["graph alive"] = graph()
free["graph dropped"] = graph()[1]
done, free["after backward"] = graph()
done.backward()
retained, saved["retained"] = graph()
retained.backward(retain_graph=True)
saved["input"] = torch.ones(5, 6, device="cuda")
free["result not saved"] = saved["input"] @ weight
saved["in place"] = (weight * 3).relu_()
with torch.no_grad():
    free["no_grad"] = weight.tanh()

with contextlib.suppress(torch.cuda.OutOfMemoryError):
    torch.empty(1 << 40, device="cuda")
runpy.run_path(f"{os.path.dirname(__file__)}/../autograd_at_exit.py")
tensors = {**free, **saved}
print(json.dumps({name: [t.data_ptr(), t.shape, str(t.dtype), name in saved] for name, t in tensors.items()}))
