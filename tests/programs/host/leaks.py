"""Jobs whose host memory rises until they are stopped. The line at fault ends with the job's name."""

import mmap
import sys
import time

MIB = 1 << 20


def forever(seconds=0.01):
    """Or until a test that has failed would fill the machine."""
    for _ in range(1500):
        yield
        time.sleep(seconds)


def buffers():
    kept = []
    for _ in forever():
        scratch = bytes(8 * MIB)
        kept.append(b"x" * MIB + scratch[:9])  # buffers


def objects():
    """Another line allocates far more, and so takes most of the arenas."""
    log = []
    for step, _ in enumerate(forever(0.001)):
        for index in range(500):
            noise = [(index, str(n)) for n in range(6)]
            log.append({"step": step * 1000.0, "loss": index + 0.5, "tag": (len(noise), index + 300)})  # objects


def one_growing_buffer():
    log = bytearray()
    for _ in forever():
        log += b"x" * (2 * MIB)  # one_growing_buffer


def maps():
    kept = []
    for _ in forever():
        kept.append(mmap.mmap(-1, 2 * MIB))  # maps
        kept[-1].write(b"x" * (2 * MIB))
        with mmap.mmap(-1, 4 * MIB) as scratch:
            scratch.write(b"x" * (4 * MIB))


def concatenated():
    import numpy as np

    scores = np.ones(1)
    for _ in forever(0.002):
        scores = np.concatenate([scores, np.ones(MIB // 4)])  # concatenated


def filled_slowly():
    """No hook sees the pages being touched. The larger block never is."""
    import numpy as np

    spare = np.zeros(2000 * MIB, np.uint8)
    replay = np.zeros((1000, MIB), np.uint8)  # filled_slowly
    for row, _ in zip(replay, forever(0.02)):
        row += 1
    del spare


def figures():
    import matplotlib.pyplot as plt

    for _ in forever(0):
        plt.figure(figsize=(20, 15)).canvas.draw()  # figures


def graphs():
    import torch

    model, losses = torch.nn.Linear(512, 512), []
    for _ in forever():
        losses.append(model(torch.ones(1024, 512)).sum())  # graphs


def pinned():
    import torch

    kept = []
    for _ in forever(0.02):
        kept.append(torch.empty(MIB, pin_memory=True).fill_(1))  # pinned


def registered():
    import torch

    kept = []
    for _ in forever(0.02):
        kept.append(torch.ones(MIB))
        torch.cuda.cudart().cudaHostRegister(kept[-1].data_ptr(), 4 * MIB, 0)  # registered


def beside_a_gpu():
    import torch

    weights = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")  # on the device
    buffers()
    del weights


globals()[sys.argv[1]]()
