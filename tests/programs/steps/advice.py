"""Follows the first fix of a report as it is written. The job's name is the first argument, and the fix the second."""

import ast
import os
import re
import sys

import torch

FIX = re.split(r"\. Or ", "".join(sys.argv[2:]))[0]
followed = []


def found(pattern):
    match = re.search(pattern, FIX, re.IGNORECASE)
    followed.extend([match.start()] if match else [])
    return match


def number(pattern, default):
    match = found(pattern)
    return int(match[1]) if match else default


def batch(default):
    return number(r"smaller batch of (\d+)(?![\d/])", default) // number(r"smaller batch of 1/(\d+)", 1)


def settings(*names, **defaults):
    """The defaults, with whichever of them and of the names the fix sets."""
    for name in [*names, *defaults]:
        if match := found(rf'\b{name}=("[^"]*"|torch\.\w+|\w+)'):
            value = match[1]
            defaults[name] = getattr(torch, value[6:]) if value.startswith("torch.") else ast.literal_eval(value)
    return defaults


def launch(jobs):
    jobs[sys.argv[1]]()
    print("peak", torch.cuda.max_memory_allocated(), flush=True)
    ends = [match.end() for match in re.finditer("; and ", FIX)]
    clauses = {sum(start >= end for end in ends) for start in followed}
    assert not FIX or len(clauses) == len(ends) + 1, f"the job does not know how to follow all of: {FIX}"
    # PyTorch's own threads may abort if Python ends just after a backward pass.
    os._exit(0)
