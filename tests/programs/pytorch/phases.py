"""Weights that stay, a brief spike, and then a leak."""

import time

import torch

MIB = 1 << 20
weights = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")  # weights
torch.empty(800 * MIB, dtype=torch.uint8, device="cuda")
torch.cuda.empty_cache()
kept = []
for _ in range(400):
    scratch = torch.empty(20 * MIB, dtype=torch.uint8, device="cuda")
    kept.append(torch.empty(MIB, dtype=torch.uint8, device="cuda"))  # leak
    del scratch
    time.sleep(0.002)
print(torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated())
torch.empty(2000 * MIB, dtype=torch.uint8, device="cuda")
