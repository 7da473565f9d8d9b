"""Jobs whose memory rises by well over the threshold, and that are fine."""

import collections
import copy
import inspect
import random

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from launch import MIB, launch


def stack(count, width):
    return nn.Sequential(*[layer for _ in range(count) for layer in (nn.Linear(width, width), nn.Tanh())]).cuda()


def batch(rows, width):
    return torch.randn(rows, width, device="cuda")


def built_layer_by_layer():
    layers = nn.ModuleList()
    for _ in range(200):
        layer = nn.Linear(1024, 1024).cuda()
        layer.weight.data = layer.weight.data * 0.5
        layers.append(layer.half())


def built_by_hand():
    weights = [(batch(1024, 512) * 0.02).requires_grad_() for _ in range(120)]
    frozen = [batch(1024, 768) for _ in range(100)]
    return weights, frozen


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mask", torch.ones(1024, 1024, device="cuda").tril())


def buffers_made_in_constructors():
    return [Masked() for _ in range(100)]


def copied_and_averaged():
    model = stack(100, 768)
    twin = copy.deepcopy(model)
    average = {name: weight.detach() * 0.5 + 0 for name, weight in model.named_parameters()}
    return twin, average


def deep_forward_in_the_jobs_own_loop():
    layers, activation = [nn.Linear(256, 256).cuda() for _ in range(120)], nn.GELU()
    for _ in range(3):
        x = batch(2048, 256)
        for layer in layers:
            x = x + activation(layer(x))
        x.sum().backward()


def frozen_backbone():
    layers, prompt = stack(100, 256).requires_grad_(False), batch(4096, 256).requires_grad_()
    x = prompt
    for layer in layers[::2]:
        x = torch.tanh(x + layer(x))
    x.sum().backward()


def unrolled_recurrence():
    cell = nn.RNNCell(32, 512).cuda()
    for steps in (120, 200, 60):
        hidden = torch.zeros(1024, 512, device="cuda")
        for _ in range(steps):
            hidden = cell(batch(1024, 32), hidden)
        hidden.sum().backward()


def accumulation_and_a_late_optimiser():
    model = stack(100, 640)
    optimiser = torch.optim.AdamW(model.parameters(), foreach=False)
    for step in range(42):
        model(batch(64, 640)).sum().backward()
        if step % 20 == 19:
            optimiser.step()
            optimiser.zero_grad()


def hand_written_optimiser():
    model, momentum = stack(100, 768), {}
    for _ in range(3):
        model(batch(8, 768)).sum().backward()
        with torch.no_grad():
            for weight in model.parameters():
                momentum[weight] = 0.9 * momentum.get(weight, 0) + weight.grad
                weight -= 0.1 * momentum[weight]


def experts_whose_state_arrives_one_by_one():
    experts = stack(60, 896)[::2]
    optimiser = torch.optim.Adam(experts.parameters(), foreach=False)
    for expert in experts:
        expert(batch(8, 896)).sum().backward()
        optimiser.step()


def grown_while_it_trains():
    model = nn.Sequential()
    for _ in range(60):
        model.append(nn.Linear(1024, 1024).cuda())
        model(batch(8, 1024)).sum().backward()


def random_lengths():
    model = stack(4, 512)
    for _ in range(300):
        output = model(batch(random.randint(100, 40_000), 512))
        output.sum().backward()


def sorted_lengths():
    model = stack(2, 512)
    for rows in range(500, 60_000, 500):
        output = model(batch(rows, 512))
        output.sum().backward()


def periodic_evaluation():
    model = stack(2, 1024)
    for step in range(200):
        model(batch(256, 1024)).sum().backward()
        if step % 10 == 0:
            with torch.no_grad():
                scores = torch.cat([model(batch(768, 1024)) for _ in range(80)])
    return scores


def checkpointed():
    model = stack(100, 128)
    for is_reentrant in (True, False) * 2:
        x = batch(8192, 128).requires_grad_()
        for index in range(0, 200, 2):
            x = checkpoint(model[index : index + 2], x, use_reentrant=is_reentrant)
        x.sum().backward()


def hidden_states_of_one_pass():
    layers, states = stack(100, 256)[::2], [batch(4096, 256)]
    with torch.no_grad():
        for layer in layers:
            states.append(states[-1] + layer(states[-1]))


def preallocated_pool():
    torch.empty(900 * MIB, dtype=torch.uint8, device="cuda")
    ring, model = torch.zeros(150, 1024, 1024, device="cuda"), stack(1, 1024)
    for step in range(200):
        output = model(batch(1024, 1024))
        output.sum().backward()
        ring[step % 150] = output.detach()


def short_window():
    model, recent = stack(1, 1024), collections.deque(maxlen=12)
    for _ in range(200):
        output = model(batch(4096, 1024))
        output.sum().backward()
        recent.append(output.detach())


def losses_kept_after_backward():
    model, losses = stack(4, 1024), []
    for _ in range(300):
        losses.append(model(batch(2048, 1024)).square().mean())
        losses[-1].backward()


def data_moved_up_front():
    data, model = [batch(1024, 1024) for _ in range(130)], stack(1, 1024)
    for rows in data:
        model(rows).sum().backward()


def everything():
    for job in [job for job in globals().values() if job is not everything and is_job(job)]:
        torch.cuda.reset_peak_memory_stats()
        job()
        print(job.__name__, torch.cuda.max_memory_allocated() // MIB)
        torch.cuda.empty_cache()


def is_job(thing):
    return inspect.isfunction(thing) and thing.__module__ == __name__ and not thing.__code__.co_argcount


random.seed(0)
launch(globals())
