"""A step of a Llama-shaped model under Trainer, whose stacks are deep. It takes turns, or is counted by callgrind.

usage: in_trainer.py running | counted LIBRARY
"""

import ctypes
import json
import os
import sys
import tempfile
from collections.abc import Iterator

import torch
import transformers

from turns import turns

LAYERS, TOKENS = 8, 128
WARM_STEPS, COUNTED_STEPS = 3, 5


def train(steps: Iterator[object]) -> int:
    """Runs a step for each item, after a few that make the stacks known. Returns how many tensors have been made."""

    def go_on(
        _: object, __: object, state: transformers.TrainerState, control: transformers.TrainerControl, **___: object
    ) -> None:
        control.should_training_stop = state.global_step >= WARM_STEPS and next(steps, None) is None

    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=LAYERS, **sizes)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    data = [{"input_ids": [5] * TOKENS, "labels": [5] * TOKENS}] * 100_000
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "report_to": []}
    callback = type("Steps", (transformers.TrainerCallback,), {"on_step_end": go_on})
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(folder, per_device_train_batch_size=1, **quiet)
        trainer = transformers.Trainer(model, settings, train_dataset=data, callbacks=[callback])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return int(torch.cuda.memory_stats()["allocation.all.allocated"])


def running() -> dict[str, float]:
    return {"chunks": train(turns({"step": 1}))}


def counted(library: str) -> dict[str, float]:
    callgrind = ctypes.CDLL(library)

    def steps() -> Iterator[int]:
        callgrind.start()
        callgrind.zero()
        yield from range(COUNTED_STEPS)
        callgrind.dump()
        callgrind.stop()

    return {"step": COUNTED_STEPS, "chunks": train(steps())}


if __name__ == "__main__":
    if "RECORDER" in os.environ:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
