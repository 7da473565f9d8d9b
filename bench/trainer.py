"""Measures what a step of a Llama-shaped model costs under Trainer, whose stacks are deep."""

from __future__ import annotations

from pathlib import Path

from dev.device import stand_ins
from dev.packages import stack

from .jobs import WORKLOADS, in_turns
from .pytorch import modes

MOST_STEP_RATIO = 1.03


def run(shim: Path) -> bool:
    settings = {"LD_PRELOAD": " ".join(map(str, stand_ins())), "HF_HUB_OFFLINE": "1"}
    summaries = in_turns([stack(), WORKLOADS / "in_trainer.py"], modes(shim, settings), ["step"])
    for name, times in summaries.items():
        print(f"{name:14}{'a step under Trainer':>22}{'ratio':>8}")
        for mode, figures in times.items():
            print(f"{mode:14}{figures['step'] * 1e3:19.2f} ms{figures['step'] / times['bare']['step']:8.3f}")
    return summaries["least"]["whyoom"]["step"] <= MOST_STEP_RATIO * summaries["least"]["bare"]["step"]
