"""A Llama-shaped model under Trainer, which takes a step for each turn. It ends by printing its count of tensors."""

import json
import os
import tempfile

import torch
import transformers

from turns import turns

LAYERS, TOKENS = 8, 128


def train() -> None:
    steps = turns({"step": 1})

    def wait(_self: object, _args: object, _state: object, control: transformers.TrainerControl, **_: object) -> None:
        control.should_training_stop = next(steps, None) is None

    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=1000, num_hidden_layers=LAYERS, **sizes)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    data = [{"input_ids": [5] * TOKENS, "labels": [5] * TOKENS}] * 100_000
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "report_to": []}
    callback = type("Turns", (transformers.TrainerCallback,), {"on_step_end": wait})
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(folder, per_device_train_batch_size=1, **quiet)
        trainer = transformers.Trainer(model, settings, train_dataset=data, callbacks=[callback])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()


if __name__ == "__main__":
    if "RECORDER" in os.environ:
        torch.cuda.memory._record_memory_history(max_entries=100_000)
    train()
    print(json.dumps({"chunks": torch.cuda.memory_stats()["allocation.all.allocated"]}))
