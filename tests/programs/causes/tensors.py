"""Jobs that keep tensors with no graph."""

import collections
import dataclasses
import queue
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from launch import MIB, launch

SNAPSHOTS = []


def forward_hook(fixed=False):
    model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Linear(1024, 1)).cuda()
    seen = collections.defaultdict(list)
    for index in (0, 2):
        model[index].register_forward_hook(
            lambda _, __, output, index=index: seen[index].append(
                output.detach()[:1].cpu() if fixed else output.detach()
            )
        )
    for _ in range(300):
        model(torch.randn(512, 64, device="cuda")).sum().backward()  # forward_hook


def growing_concatenation(fixed=False):
    model, bank, pieces = nn.Linear(64, 1024).cuda(), torch.empty(0, 1024, device="cuda"), []
    with torch.no_grad():
        for _ in range(300):
            features = model(torch.randn(512, 64, device="cuda"))
            if fixed:
                pieces.append(features[:1].cpu())
            else:
                bank = torch.cat([bank, features])  # growing_concatenation


def nothing_made_outside_the_model(fixed=False):
    model = nn.Sequential(nn.Linear(64, 1024), *[nn.Linear(1024, 1024) for _ in range(5)]).cuda()
    batch, outputs = torch.randn(512, 64, device="cuda"), collections.deque(maxlen=4 if fixed else None)
    with torch.inference_mode():
        for _ in range(700):
            outputs.append(model(batch))  # nothing_made_outside_the_model


@dataclasses.dataclass
class Result:
    __slots__ = ("corner", "step")
    step: int
    corner: torch.Tensor


def slices_from_workers(fixed=False):
    results = queue.Queue()

    def render(step):
        image = torch.rand(1024, 1024, device="cuda").sqrt()  # slices_from_workers
        results.put(Result(step, image[:4].cpu() if fixed else image[:4]))

    with ThreadPoolExecutor(2) as workers:
        list(workers.map(render, range(400)))


def a_new_module_at_each_step(fixed=False):
    model, ranked = nn.Linear(64, 1024).cuda(), []
    with torch.no_grad():
        for _ in range(700):
            softmax = nn.Softmax(-1)
            shares = softmax(model(torch.randn(512, 64, device="cuda")))  # a_new_module_at_each_step
            ranked.append((softmax, shares[0].cpu() if fixed else shares))


def kept_gradients(fixed=False):
    model = nn.Linear(1024, 1024, bias=False).cuda()
    for _ in range(400):
        model.zero_grad()
        model(torch.randn(8, 1024, device="cuda")).sum().backward()  # kept_gradients
        SNAPSHOTS.append(model.weight.grad.norm().item() if fixed else model.weight.grad)


def slow_leak(fixed=False):
    model, confusion = nn.Linear(16, 96).cuda(), []
    for _ in range(3000 if fixed else 30_000):
        scores = model(torch.randn(128, 16, device="cuda"))  # slow_leak
        scores.sum().backward()
        confusion.append(scores.sum().item() if fixed else scores.detach())


def little_headroom(fixed=False):
    table = torch.empty(900 * MIB, dtype=torch.uint8, device="cuda")
    model, history = nn.Linear(16, 256).cuda(), []
    for _ in range(600):
        scores = model(torch.randn(256, 16, device="cuda"))  # little_headroom
        scores.sum().backward()
        history.append(scores.sum().item() if fixed else scores.detach())
    return table


launch(globals())
