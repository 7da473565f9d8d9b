"""Jobs in Lightning and in diffusers."""

import functools

import torch
from advice import batch, found, launch, settings
from torch import nn
from torch.utils.checkpoint import checkpoint


def in_lightning(size, length):
    import lightning

    class Encoder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
            self.encoder, self.head = nn.TransformerEncoder(layer, 12), nn.Linear(768, 10)
            for block in self.encoder.layers if found(r"TransformerEncoderLayer through torch\.utils") else []:
                block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)

        def training_step(self, data):
            return nn.functional.cross_entropy(self.head(self.encoder(data[0])[:, 0]), data[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_steps=2, **settings("precision", "accumulate_grad_batches"), **quiet)
    data = [(torch.zeros(length, 768), 1)] * 2 * size
    trainer.fit(Encoder(), torch.utils.data.DataLoader(data, batch(size)))


def lightning_batch():
    in_lightning(64, 256)


def lightning_one_sample():
    in_lightning(1, 8192)


def decode(pictures, side):
    import diffusers

    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    with torch.device("cuda"):
        vae = diffusers.AutoencoderKL(**blocks, block_out_channels=[128, 256, 512, 512], sample_size=512)
    for method in ["enable_slicing", "enable_tiling"]:
        if found(rf"vae\.{method}\(\)"):
            getattr(vae, method)()
    with torch.no_grad():
        vae.decode(torch.zeros(pictures, 4, side, side, device="cuda"))


def many_pictures():
    decode(16, 64)


def one_large_picture():
    decode(1, 192)


def diffusion_transformer():
    import diffusers

    with torch.device("cuda"):
        model, size = diffusers.DiTTransformer2DModel(num_layers=14), batch(64)
        inputs = torch.randn(size, 4, 32, 32), torch.ones(size), torch.ones(size, dtype=torch.long)
    if found("enable_gradient_checkpointing"):
        model.enable_gradient_checkpointing()
    optimiser = torch.optim.AdamW(model.parameters())
    for step in range(4):
        model(*inputs).sample.square().mean().backward()
        if step % 2 or size == 64:
            optimiser.step()
            optimiser.zero_grad()


launch(globals())
