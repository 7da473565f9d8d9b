"""Jobs whose own lines lie under a trainer's deep frames."""

import torch
from torch import nn

from launch import launch


def lightning_outputs(fixed=False):
    import lightning

    class Regressor(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body, self.outputs = nn.Linear(8, 4096), []

        def training_step(self, batch, _):
            scores = self.body(batch)  # lightning_outputs
            self.outputs.append({"scores": scores.detach()[:1].cpu() if fixed else scores.detach()})
            return scores.mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model = Regressor()
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=1, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.zeros(300 * 256, 8), batch_size=256))


def transformers_evaluation(fixed=False):
    import transformers

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Linear(8, 4096)

        def forward(self, features, labels):
            logits = self.body(features)
            return {"loss": (logits.mean(-1) - labels).square().mean(), "logits": logits}

    data = [{"features": torch.zeros(64, 8), "labels": torch.zeros(64)}] * 1200
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=40,
        per_device_eval_batch_size=4,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(Tagger(), arguments, train_dataset=data, compute_metrics=lambda _: {})
    if fixed:
        trainer.preprocess_logits_for_metrics = lambda logits, _: logits.argmax(-1)
    # It sends the sizes through device memory, which the simulated device reads back as zeros.
    trainer.accelerator.pad_across_processes = lambda tensor, **_: tensor
    trainer.train()
    trainer.evaluate(data)  # transformers_evaluation


def transformers_training(fixed=False):
    import transformers

    config = transformers.GPT2Config(n_layer=6, n_embd=512, n_head=8, vocab_size=2000, bos_token_id=0, eos_token_id=0)
    tokens = [torch.zeros(length, dtype=torch.long) for length in (32, 256, 96, 128) * 10]
    data = [{"input_ids": row, "labels": row} for row in tokens]
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=24,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        eval_strategy="steps",
        eval_steps=12,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data).train()


launch(globals())
