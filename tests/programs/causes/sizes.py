"""Jobs with no leak, that want more than they can have."""

import collections
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from launch import MIB, launch


def pairwise_distances(fixed=False):
    points = torch.randn(3000, 64, device="cuda")
    for rows in points.split(500 if fixed else 3000):
        (rows[:, None] - points[None]).sum(-1)  # pairwise_distances


def long_attention(fixed=False):
    for heads in torch.randn(4, 4096, 32, device="cuda").split(1 if fixed else 4):
        scores = heads @ heads.transpose(1, 2)
        scaled = scores / 8
        weights = scaled.softmax(-1)
        weights = nn.functional.relu(weights)  # long_attention


def wide_lookup(fixed=False):
    table = nn.Embedding(100, 4096, dtype=torch.float16).cuda()
    table(torch.zeros(10 if fixed else 200_000, dtype=torch.long, device="cuda"))  # wide_lookup


def replay_buffer_then_a_spike():
    model, replay = nn.Linear(16, 1024).cuda(), collections.deque(maxlen=90)
    for rows in [512] * 300 + [220_000]:
        output = model(torch.randn(rows, 16, device="cuda"))
        output.sum().backward()
        replay.append(output.detach())


def optimiser_state(fixed=False):
    model = nn.Sequential(*[nn.Linear(1536, 1536, bias=False) for _ in range(32)]).cuda()
    optimiser = torch.optim.SGD(model.parameters(), 0.1) if fixed else torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.randn(8, 1536, device="cuda")).sum().backward()
        optimiser.step()  # optimiser_state


class Residual(nn.Module):
    def __init__(self, is_recomputing):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU()) for _ in range(96))
        self.is_recomputing = is_recomputing

    def forward(self, x):
        for block in self.blocks:
            x = x + (checkpoint(block, x, use_reentrant=False) if self.is_recomputing else block(x))  # deep_residual
        return x


def deep_residual(fixed=False):
    Residual(fixed).cuda()(torch.randn(16384, 64, device="cuda")).sum().backward()


class Unrolled(nn.GRUCell):
    def forward(self, sequence):
        hidden = None
        for item in sequence:
            hidden = super().forward(item, hidden)  # long_recurrence
        return hidden


def long_recurrence(fixed=False):
    Unrolled(8, 512).cuda()(torch.randn(40, 512 if fixed else 4096, 8, device="cuda")).sum().backward()


def long_lstm(fixed=False):
    torch.backends.cudnn.enabled = False
    lstm = nn.LSTM(8, 1024).cuda()
    lstm(torch.randn(400, 16 if fixed else 64, 8, device="cuda"))[0].sum().backward()  # long_lstm


def too_many_workers(fixed=False):
    workers = 4 if fixed else 12
    together = threading.Barrier(workers, timeout=2)

    def work(_):
        volume = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")  # too_many_workers
        with contextlib.suppress(threading.BrokenBarrierError):
            together.wait()
        return len(volume)

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))


def deep_with_no_modules(fixed=False):
    weights = [(torch.randn(128, 128, device="cuda") / 8).requires_grad_() for _ in range(100)]
    x = torch.randn(4096 if fixed else 32768, 128, device="cuda")
    for weight in weights:
        x = torch.tanh(x @ weight)  # deep_with_no_modules
    x.sum().backward()


def longer_and_longer(fixed=False):
    model = nn.Sequential(*[layer for _ in range(16) for layer in (nn.Linear(256, 256), nn.Tanh())]).cuda()
    for length in range(1000, 30_000 if fixed else 90_000, 1000):
        output = model(torch.randn(length, 256, device="cuda"))  # longer_and_longer
        output.sum().backward()  # longer_and_longer


def many_layers(fixed=False):
    return [nn.Linear(2048, 2048, device="cuda") for _ in range(40 if fixed else 80)]  # many_layers


def memory_fraction(fixed=False):
    torch.cuda.set_per_process_memory_fraction(0.9 if fixed else 0.25)
    nn.Sequential(*[nn.Linear(2048, 2048) for _ in range(20)]).cuda()  # memory_fraction


def capped_evaluation(fixed=False):
    if not fixed:
        torch.cuda.set_per_process_memory_fraction(0.5)
    torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")  # capped_evaluation


def modest_training(fixed=False):
    model = nn.Sequential(*[nn.Linear(2048, 2048) for _ in range(10)]).cuda()  # modest_training
    model(torch.randn(64, 2048, device="cuda")).sum().backward()  # modest_training


def statistics_between_buffers(fixed=False):
    statistics, buffers = [], []
    for _ in range(9):
        torch.empty(110 * MIB, dtype=torch.uint8, device="cuda")
        buffers.append(torch.empty(80 * MIB, dtype=torch.uint8, device="cuda"))
        statistics.append(torch.empty(24 * MIB, dtype=torch.uint8, device="cuda"))  # statistics_between_buffers
    buffers.clear()
    torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")


def every_other_tensor():
    kept = [torch.empty(9 * MIB, dtype=torch.uint8, device="cuda") for _ in range(96)][::2]
    scratch = torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    return kept, scratch


def one_in_four_kept(fixed=False):
    tiles = [torch.empty(MIB // 2, dtype=torch.uint8, device="cuda") for _ in range(1900)]  # one_in_four_kept
    tiles = [tile.cpu() if fixed else tile for tile in tiles[::4]]
    torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")


def hole_of_another_stream(fixed=False):
    with torch.cuda.stream(None if fixed else torch.cuda.Stream()):
        torch.empty(800 * MIB, dtype=torch.uint8, device="cuda")
        staged = torch.empty(4 * MIB, dtype=torch.uint8, device="cuda")  # hole_of_another_stream
    return staged, torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")


def cublas_after_the_cache(fixed=False):
    square = torch.zeros(8, 8, device="cuda")
    torch.empty(torch.cuda.mem_get_info()[0] - 2 * MIB, dtype=torch.uint8, device="cuda")
    if fixed:
        torch.cuda.empty_cache()
    return square @ square  # cublas_after_the_cache


launch(globals())
