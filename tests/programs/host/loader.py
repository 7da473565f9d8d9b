"""A DataLoader with forked workers."""

import sys
import time

import torch

MIB = 1 << 20


class Captions(torch.utils.data.Dataset):
    """Each item reads a slice of the list, which writes the strings' reference counts."""

    def __init__(self):
        self.captions = [f"a caption, number {number:0200}" for number in range(1_000_000)]  # the objects

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        time.sleep(0.01)
        start = index * 1999 % 998_000
        return sum(len(caption) for caption in self.captions[start : start + 2000])


class Cached(torch.utils.data.Dataset):
    def __init__(self):
        self.cache = []

    def __len__(self):
        return 3000

    def __getitem__(self, index):
        time.sleep(0.01)
        self.cache.append(b"x" * MIB)  # the cache
        return index


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(int(sys.argv[2]) * MIB, dtype=torch.uint8)


kept = []
for batch in torch.utils.data.DataLoader(globals()[sys.argv[1]](), num_workers=2, timeout=5):  # the batches
    kept.append(batch if sys.argv[1] == "Images" else None)
