"""Runs out of memory in the phase that its argument names."""

import sys
from types import SimpleNamespace

import torch


class Worker:
    def __init__(self):
        self.cache_config = SimpleNamespace(gpu_memory_utilization=0.9, kv_cache_memory_bytes=None)
        self.model_config = SimpleNamespace(max_model_len=32768, quantization=None, enforce_eager=False)
        self.scheduler_config = SimpleNamespace(max_num_seqs=256, max_num_batched_tokens=8192)
        self.parallel_config = SimpleNamespace(tensor_parallel_size=1)

    def serve(self):
        torch.empty(2 << 30, dtype=torch.uint8, device="cuda")

    def load_model(self):
        self.serve()

    def profile_run(self):
        self.serve()


getattr(Worker(), sys.argv[1])()
