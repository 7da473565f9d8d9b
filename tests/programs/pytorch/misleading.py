"""Jobs of which it is easy to say something untrue. The first argument picks one."""

import collections
import contextlib
import ctypes
import os
import runpy
import sys
import time

import torch
from torch import nn

MIB = 1 << 20


def empty(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def too_much():
    with contextlib.suppress(torch.OutOfMemoryError):
        empty(2048)


def sleeps(library, is_in_front):
    sleeper, place = ctypes.CDLL(library), contextlib.nullcontext()
    torch.cuda.synchronize()
    if not is_in_front:
        allocator = torch.cuda.memory.CUDAPluggableAllocator(library, "take", "give_back")
        globals()["pool"] = torch.cuda.MemPool(allocator.allocator())
        place = torch.cuda.use_mem_pool(globals()["pool"])
    with place:
        weights = [empty(200) for _ in range(3)]
    sleeper.go_to_sleep()
    other = empty(700)
    too_much()
    del other, weights[0]
    torch.cuda.empty_cache()
    sleeper.wake_up()
    too_much()


def is_refused_routinely():
    torch.cuda.synchronize()
    for mib in [600, 620, 640]:
        empty(mib)


def probes_and_then(what):
    empty(1)
    ctypes.CDLL("./libsearch.so").convolve(1, 0)
    empty(3000) if what == "runs out" else empty(1) @ empty(2)


def captures(share):
    signal, graphs, pool = torch.zeros(1 << 25, device="cuda"), [], torch.cuda.graph_pool_handle()
    for length in range(20, 0, -1) if share else range(1, 21):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool if share else None):
            (signal[: length << 20] * 2).relu().sum()


def saves():
    weight, stale = torch.ones(512, 512, device="cuda", requires_grad=True), torch.ones(300, 300, device="cuda")
    with contextlib.suppress(RuntimeError):
        torch.mm(stale, weight)
    indexes = [torch.zeros(256, dtype=torch.long, device="cuda") for _ in range(12)]
    kept = weight + 1, torch.ones([1] * 12, device="cuda", requires_grad=True)[tuple(indexes)]
    too_much()
    return kept


def serves():
    model = nn.Sequential(*[nn.Linear(256, 256) for _ in range(64)]).cuda()
    with torch.no_grad():
        model(torch.ones(8, 256, device="cuda"))
        caches = [torch.ones(7 * MIB // 2, device="cuda") * 2 for _ in model]
        for _ in caches:
            model(torch.ones(8, 256, device="cuda"))


def loads():
    return [empty(4 + index % 3 * 2) for index in range(140)]


class Attention(nn.Module):
    def forward(self, token):
        self.keys = torch.cat([getattr(self, "keys", token[:0]), token])
        return token + 1


def generates():
    model = nn.Sequential(*[Attention() for _ in range(16)])
    for _ in range(200):
        model(torch.ones(1, 65536, device="cuda"))


def replays(bound, steps, leaks=""):
    model, replay, kept = nn.Linear(16, 1024).cuda(), collections.deque(maxlen=int(bound)), []
    for _ in range(int(steps)):
        output = model(torch.ones(512, 16, device="cuda"))
        output.sum().backward()
        replay.append((1.5, {"state": 0.5 if leaks else output.detach()}))
        kept += [output.detach()] * bool(leaks)


def replays_on_the_host(bound):
    model, replay = nn.Linear(16, 16).cuda(), collections.deque(maxlen=int(bound))
    for _ in range(800):
        replay.append((b"x" * (MIB // 2), 1))
        model(torch.ones(4, 16, device="cuda")).sum().backward()
        time.sleep(0.008)


globals()[sys.argv[1]](*sys.argv[2:])
runpy.run_path(f"{os.path.dirname(__file__)}/../autograd_at_exit.py")
