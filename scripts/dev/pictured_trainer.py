"""The job in docs/page.png. It keeps each step's logits for a metric, and leaves them on the device."""

import time

import torch

torch.optim.SGD([torch.zeros(1)])  # Its imports take seconds, which would be a flat start to the chart.
layers = [torch.nn.Linear(1024, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 4096)]
model = torch.nn.Sequential(*layers).cuda()
optimiser = torch.optim.AdamW(model.parameters(), foreach=False)
all_logits = []
while True:
    batch = torch.randn(256, 1024, device="cuda")
    logits = model(batch)
    loss = logits.square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    all_logits.append(logits.detach())
    time.sleep(0.2)  # The simulated device runs no kernels, so a step would take no time.
