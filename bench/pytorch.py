"""Measures what a tensor and a CPU-bound training step cost in PyTorch, beside its own recorder."""

from __future__ import annotations

from pathlib import Path

from .jobs import Mode, Times, in_pytorch, in_turns

MOST_SHARE_OF_RECORDER, MOST_STEP_RATIO = 1 / 10, 1.03


def run(shim: Path) -> bool:
    modes: dict[str, Mode] = {
        "bare": (None, {}),
        "whyoom": (shim, {}),
        "  no host": (shim, {"WHYOOM_HOST": "0"}),
        "recorder": (None, {"RECORDER": "1"}),
    }
    summaries = in_turns(in_pytorch("running"), modes, ["step", "allocation"])
    return {name: show(name, times) for name, times in summaries.items()}["least"]


def show(name: str, times: Times) -> bool:
    added = {mode: figures["allocation"] - times["bare"]["allocation"] for mode, figures in times.items()}
    ratio = {mode: figures["step"] / times["bare"]["step"] for mode, figures in times.items()}
    print(f"{name:10}{'allocation and free':>22}{'added':>10}{'CPU-bound step':>18}{'ratio':>8}")
    for mode, figures in times.items():
        allocation, step = figures["allocation"] * 1e9, figures["step"] * 1e3
        print(f"{mode:10}{allocation:19.0f} ns{added[mode] * 1e9:7.0f} ns{step:15.2f} ms{ratio[mode]:8.3f}")
    return added["whyoom"] <= MOST_SHARE_OF_RECORDER * added["recorder"] and ratio["whyoom"] <= MOST_STEP_RATIO
